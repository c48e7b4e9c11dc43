rules:
  self-repository:
    # actionlint does not know the `$/` syntax that this rule asks for.
    disable: true
  unpinned-uses:
    config:
      policies:
        # GitHub's own actions are pinned by tag. Any other must be pinned by commit.
        actions/*: ref-pin
