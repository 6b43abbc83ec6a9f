#include <Python.h>

const char *built_for(void) { return BUILT_FOR; }

static PyModuleDef module = {PyModuleDef_HEAD_INIT, NAME, BUILT_FOR, -1};
PyMODINIT_FUNC INIT(void) { return PyModule_Create(&module); }
