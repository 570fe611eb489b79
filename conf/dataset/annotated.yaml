# Long recordings, each with a Praat .TextGrid or an ELAN .eaf of the same name. A tier is a speaker.
_target_: fl_aver.corpus.annotated.Annotated
root: null
emotions: null
labels: null
speakers: null
tiers: null  # as in [anna,ben] or [emo*]; by default those whose texts look like emotions
pattern: null  # where the tiers are not named after speakers: the speaker's place in a path, as in "{speaker}_*"
