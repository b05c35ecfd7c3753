"""The commands of the core. Each imports its heavy modules when it runs, so that `labrc --help` stays quick."""
