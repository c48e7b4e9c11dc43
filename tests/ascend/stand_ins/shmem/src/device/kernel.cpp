void kernel() {}
