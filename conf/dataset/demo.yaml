# Generated voices and cartoon faces, for trying the pipeline. Scores on it say nothing about real recordings.
_target_: fl_aver.corpus.demo.Demo
root: ${cache_dir}/demo
emotions: null
labels: null
speakers: null
speaker_count: 6
takes: 5
