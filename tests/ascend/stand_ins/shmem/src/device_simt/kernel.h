void simt_kernel();
