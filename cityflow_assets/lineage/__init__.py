"""Where stored rows came from: the history of a pipeline, and the files and lines behind a figure."""
