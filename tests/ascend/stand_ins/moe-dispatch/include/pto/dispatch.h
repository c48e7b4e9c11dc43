int dispatched_rows();
