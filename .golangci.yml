version: "2"
linters:
  default: standard
  enable: [copyloopvar, errorlint, gocritic, godot, lll, misspell, nolintlint, revive, unconvert]
  disable: [govet] # CI runs go vet itself
  settings:
    gocritic:
      disable-all: true
      enabled-checks: [initClause] # An if or a switch must not hide a call in its header.
    lll:
      line-length: 140
      tab-width: 4
    revive:
      rules:
        - name: exported
        - name: package-comments
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
