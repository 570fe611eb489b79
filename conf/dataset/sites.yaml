# root is a YAML file that maps each site's name to `dataset` and that reader's fields. Each site is one client.
_target_: fl_aver.corpus.sites.Sites
root: null
emotions: null
labels: null
speakers: null  # as SITE/SPEAKER
