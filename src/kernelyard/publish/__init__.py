"""Publishing tested artifacts."""

from kernelyard.publish.site import publish_site

__all__ = ["publish_site"]
