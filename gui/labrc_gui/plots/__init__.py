"""The live plots of the window. What they show is worked out in `labrc.figures`."""
