"""What fails in an environment, a root folder or an image, judged by the files that are there."""
