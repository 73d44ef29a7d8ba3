import subprocess
import sys

from support.small_release import failure, small_release

# What opening a release added to `sys.modules` at 6edb4bd, on Python 3.11.
OWN_BEFORE, ALL_BEFORE = 242, 838


def modules_after(code, *arguments):
    program = f"import sys\nat_start = set(sys.modules)\n{code}\nprint(*set(sys.modules) - at_start)"
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def test_opening_a_release_imports_a_quarter_of_what_it_did(tmp_path):
    release = small_release(tmp_path / "release", [failure("a")])
    modules = modules_after("import misstep\nmisstep.Release.open(sys.argv[1])", release)
    assert len([name for name in modules if name.startswith("misstep")]) <= OWN_BEFORE / 4
    # Pydantic, which checks the manifest, takes nearly a quarter by itself.
    assert len(modules) <= ALL_BEFORE * 0.27


def test_the_rewards_import_only_the_standard_library():
    modules = modules_after("import misstep.rewards")
    others = {name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names}
    assert others == {"misstep", "misstep.rewards"}
