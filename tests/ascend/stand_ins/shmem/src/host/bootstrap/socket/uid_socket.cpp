void uid_socket() {}
