"""Gives text to the utterances that have sound and no transcript."""

from dataclasses import replace

from fl_aver.corpus.composed import Composed
from fl_aver.corpus.utterance import Listing, Utterance
from fl_aver.errors import UserError
from fl_aver.features.cache import Extract, extract_here, open_features
from fl_aver.features.recognition import NOT_INSTALLED, TextFrontEnd, Transcripts, can_recognise
from fl_aver.hashing import digest
from fl_aver.study.config import Study


def transcribed(listing: Listing, study: Study, extract: Extract = extract_here) -> Listing:
    front_end = study.text.front_end() if study.text else None
    transcripts = front_end.transcripts if isinstance(front_end, TextFrontEnd) else None
    unread = [u for u in listing.utterances if u.audio and not u.text]
    # The parts of a composed corpus have one modality each.
    if not transcripts or not unread or isinstance(study.dataset, Composed):
        return listing
    if not can_recognise():
        raise UserError(f"{len(unread)} recordings have no text. {NOT_INSTALLED}, or set text.recogniser=null.")
    cache = open_features(transcripts, study.cache_dir.expanduser().resolve())
    broken = cache.fill(unread, extract=extract)
    texts = {u.id: Transcripts.read(cache.windows(u)) for u in unread if u.id not in broken}

    def with_text(utterance: Utterance) -> Utterance:
        if not (text := texts.get(utterance.id)):
            return utterance
        return replace(utterance, text=text, content={**utterance.content, "text": digest("text", text)})

    return replace(listing, utterances=tuple(map(with_text, listing.utterances)))
