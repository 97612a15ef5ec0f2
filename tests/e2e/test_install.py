"""Installing and packaging, and what an installation brings."""

import os
import re
import shutil
import subprocess
import tarfile

import pytest
from ranks import needs_mpi
from reciter import write_reciter
from serving import ROOT


def run(*command, cwd=None, status=0, **variables):
    env = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")} | variables
    result = subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr


def make(*arguments):
    return run("make", "-s", "CUDA=0", *arguments, cwd=ROOT)


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    make("install", f"DESTDIR={root}", "PREFIX=/opt/stoker")
    return root / "opt/stoker"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_reciter(tmp_path_factory.mktemp("reciter"))


def assert_answers(prefix, model):
    assert run(prefix / "bin/stoker", "run", model, "Hi", "--temperature=0", cwd=prefix) == "red green blue\n"


def test_an_installation_is_small_and_answers_without_cuda(prefix, model):
    assert sum((prefix / name).lstat().st_size for name in files_under(prefix)) < 50e6
    assert not re.search("cuda|nvidia|mpi", run("ldd", prefix / "bin/stoker"))
    assert_answers(prefix, model)


@needs_mpi
def test_an_installation_starts_its_ranks_and_names_what_they_lack(prefix, model, tmp_path):
    command = ("run", model, "Hi", "--temperature=0", "--data-parallel-size=2")
    assert run(prefix / "bin/stoker", *command) == "red green blue\n"
    assert re.search(r"^MPI +.*MPI.* v?\d", run(prefix / "bin/stoker", "doctor"), re.M)
    alone = shutil.copy(prefix / "bin/stoker", tmp_path)
    assert "libstoker-mpi.so is not in" in run(alone, *command, status=1)
    assert re.search(r"^MPI +missing", run(alone, "doctor"), re.M)


def test_uninstall_takes_back_every_file_and_no_other(tmp_path):
    place = tmp_path / "a café"
    make("install", f"DESTDIR={place}")
    (place / "usr/local/share/doc/stoker/mine").touch()
    assert len(files_under(place)) > 10
    make("uninstall", f"DESTDIR={place}")
    assert files_under(place) == {"usr/local/share/doc/stoker/mine"}


def test_the_program_of_the_docs_chats_through_the_library(prefix, model, tmp_path):
    (source, command) = re.search(
        r"```c\n(.*?)```\s*```sh\n(.*?)\n```", (ROOT / "docs/install.md").read_text(), re.S
    ).groups()
    assert source.count("\n") <= 30
    (tmp_path / "chat.c").write_text(source)
    paths = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"), "LD_LIBRARY_PATH": str(prefix / "lib")}
    strict = command.replace("cc ", "cc -std=c11 -Wall -Wextra -Werror ")
    assert run("sh", "-c", f"{strict} {model}", cwd=tmp_path, **paths) == "red green blue\n"
    assert "nowhere" in run(tmp_path / "chat", "./nowhere", status=1, **paths)


def test_the_library_exports_its_header_and_links_no_console(prefix):
    library = prefix / "lib/libstoker.so"
    declared = re.findall(r"^(?!typedef)\w.*?\b(stk_\w+)\(", (prefix / "include/stoker.h").read_text(), re.M)
    assert sorted(run("nm", "-Dj", "--defined-only", library).split()) == sorted(declared)
    assert not re.search("readline|ncurses", run("ldd", library))


def test_the_tarball_runs_where_it_is_unpacked(tmp_path, model):
    with tarfile.open(ROOT / make("dist").split()[-1]) as archive:
        archive.extractall(tmp_path)
    (prefix,) = tmp_path.iterdir()
    assert_answers(prefix, model)


@needs("dpkg-shlibdeps")
def test_the_debian_package_names_its_libraries_and_runs(tmp_path, model):
    package = ROOT / re.search(r"build/\S+\.deb", make("deb"))[0]
    assert "libjansson" in run("dpkg-deb", "--field", package, "Depends")
    run("dpkg-deb", "--extract", package, tmp_path)
    assert "usr/share/man/man1/stoker.1.gz" in files_under(tmp_path)
    assert_answers(tmp_path / "usr", model)


@needs("groff")
def test_the_manual_page_has_every_command_and_flag(prefix):
    command = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", prefix / "share/man/man1/stoker.1"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    assert "It takes the sampling, HTTP and engine flags." in result.stdout
    stoker = prefix / "bin/stoker"
    for name in re.findall(r"^  stoker ((?:[a-z]+ )*)", run(stoker, "--help").partition("\nMODEL")[0], re.M):
        assert f"stoker {name.strip()}" in result.stdout
        for flag in re.findall(r"^  (?:-\w, )?(--\S+)", run(stoker, *name.split(), "--help"), re.M):
            assert re.search(rf"{flag}\s", result.stdout), flag


SHELLS = {
    "bash": 'source "$1/bash-completion/completions/stoker"; read -ra COMP_WORDS <<<"$2."; '
    "COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); COMP_WORDS[-1]=${COMP_WORDS[-1]%.}; _stoker stoker; "
    'printf "%s\\n" "${COMPREPLY[@]}"',
    "zsh": 'words=("${(@s: :)2}"); CURRENT=$#words; compadd() { print -l -- ${(P)2} }; '
    'source "$1/zsh/site-functions/_stoker"',
    "fish": 'source "$argv[2]/fish/vendor_completions.d/stoker.fish"; complete -C "$argv[3]"',
}


@pytest.mark.parametrize("shell", [pytest.param(name, marks=needs(name)) for name in SHELLS])
def test_a_shell_completes_commands_flags_choices_and_models(prefix, shell, tmp_path):
    expected = {
        "stoker cl": {"classify"},
        "stoker be": {"bench"},
        "stoker bench ": {"latency", "throughput", "serve", "kernels"},
        "stoker classify x --la": {"--labels", "--labels-file"},
        "stoker serve --device c": {"cpu", "cuda"},
        "stoker run --seed 1 smolvlm-2": {"smolvlm-256m"},
        "stoker run x smolvlm-2": set(),
    }
    for line, words in expected.items():
        variables = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "HOME": str(tmp_path)}
        offered = run(shell, "-c", SHELLS[shell], shell, prefix / "share", line, cwd=tmp_path, **variables)
        assert set(offered.split()) == words, line


def test_the_doctor_says_why_no_gpu_is_in_use(prefix, tmp_path):
    facts = run(prefix / "bin/stoker", "doctor", HF_HUB_CACHE=str(tmp_path), XDG_CONFIG_HOME=str(tmp_path))
    assert re.search(r"^CPU +\S.* of memory; \w+ kernels on \d+ thread", facts, re.M)
    assert re.search(r"^GPU +not in use: .*(/dev/nvidiactl|plug-in)", facts, re.M)
    assert "0 downloaded" in facts and f"{tmp_path}/stoker/config.json (not there yet)" in facts
