from datetime import date

from skill import memory_search, remember, system_prompt

from pi_agent import Context


def test_what_is_saved_loads_in_the_next_session_only(tmp_path):
    (tmp_path / "SOUL.md").write_text("Be brief.")
    (tmp_path / "MEMORY.md").write_text("- Uses vim")
    first = system_prompt(str(tmp_path), "")
    remember("Likes\ntea", Context(tmp_path), lasting=True)
    remember("Fixed the build", Context(tmp_path))
    assert system_prompt(str(tmp_path), first) == first
    assert system_prompt(str(tmp_path), "").endswith(
        f"Be brief.\n\n## MEMORY.md\n- Uses vim\n- Likes tea\n\n## memory/{date.today()}.md\n- Fixed the build"
    )


def test_old_notes_are_not_loaded_but_can_be_found(tmp_path):
    (tmp_path / "memory").mkdir()
    (tmp_path / "memory/2020-01-01.md").write_text("- Lunch\n- The Oslo trip is in May\n")
    (tmp_path / "memory/2020-01-02.md").write_text("- Booked a trip\n")
    assert "Oslo" not in system_prompt(str(tmp_path), "")
    assert memory_search("oslo trip", Context(tmp_path)).split("\n") == [
        "memory/2020-01-01.md:2: - The Oslo trip is in May",
        "memory/2020-01-02.md:1: - Booked a trip",
    ]


def test_a_long_file_keeps_its_start_and_its_end(tmp_path):
    (tmp_path / "MEMORY.md").write_text(f"oldest {'x' * 100_000} newest")
    loaded = system_prompt(str(tmp_path), "")
    assert len(loaded) < 13_000
    assert "oldest" in loaded and "newest" in loaded and "Too long" in loaded
