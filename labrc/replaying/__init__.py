"""Running a procedure again from its run file: replay, resume, and the same stimuli on another bench."""
