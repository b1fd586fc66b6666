"""Whether a request only appends to an earlier one, in any of the three protocols."""

import json

from tests.support.messages_prompt import extends


def continues(earlier, later):
    if "input" in earlier:
        return _appends(earlier, later, "input", fixed=("model", "instructions", "tools", "reasoning"))
    if "stream_options" in earlier:
        return _appends(earlier, later, "messages", fixed=("model", "tools"))
    return extends(earlier, later)


def _appends(earlier, later, growing, fixed):
    """It compares text, as the order of keys reaches the model too."""
    start = later[growing][: len(earlier[growing])]
    same = all(json.dumps(earlier.get(key)) == json.dumps(later.get(key)) for key in fixed)
    return same and json.dumps(start) == json.dumps(earlier[growing])
