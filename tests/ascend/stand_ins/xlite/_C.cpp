#include <Python.h>
#include <c10/core/DeviceType.h>

const char *xlite_soc();

PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
  PyObject *module = PyModule_Create(&definition);
  PyModule_AddObject(module, "Model",
                     PyObject_CallFunction((PyObject *)&PyType_Type, "s(){}", "Model"));
  PyModule_AddStringConstant(module, "soc", xlite_soc());
  PyModule_AddStringConstant(module, "device", c10::DeviceTypeName(c10::kCPU).c_str());
  return module;
}
