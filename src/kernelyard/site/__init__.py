"""A published site: its record, the pages that follow from that, and its one reader and writer."""
