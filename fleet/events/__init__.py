"""Following a job from any process: as events with cursors, or through a Reporter. Both read the same steps."""
