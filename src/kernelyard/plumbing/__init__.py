"""What any build tool needs: files, archives, a cache, child processes and strict parsing."""
