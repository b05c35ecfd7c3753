"""The operator's window: it sets up, queues, watches and stops runs, and plots their data."""
