"""Real git repositories."""

from tests.support.commands import program, run


def git(folder, *words):
    who = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    return run(program("git"), *who, *words, cwd=folder).stdout.strip()


def commit_all(folder):
    """Commit everything, in a new repository if the folder is none yet, and return the commit."""
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-mChange")
    return git(folder, "rev-parse", "HEAD")
