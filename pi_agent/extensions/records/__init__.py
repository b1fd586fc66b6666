"""Each skill's record: its versions, its use and its failures, and whether it is switched off."""
