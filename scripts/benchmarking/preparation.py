"""All that a study does before it trains: listing the corpus, caching features and dealing them to clients."""

import sys
from time import perf_counter

from fl_aver.overrides import load_study
from fl_aver.study.preparation import populate, prepare_corpus
from fl_aver.training.client_state import Workspace

if __name__ == "__main__":
    study, start = load_study(sys.argv[1:]), perf_counter()
    workspace = Workspace(study.cache_dir, study.device)
    populate(study, prepare_corpus(study, workspace), workspace)
    print(f"working {perf_counter() - start}")
