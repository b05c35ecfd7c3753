"""The parts of the page By hand, and what it shares with the run that it steers."""
