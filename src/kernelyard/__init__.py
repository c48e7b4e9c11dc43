"""Build, audit, smoke-test and publish accelerator libraries as wheels and conda packages."""
