// The functions that the Python side calls at every step or module, as builtins. A call through ctypes takes
// ten times as long, and so does reading a stack in Python.
#include <Python.h>

#include <array>
#include <type_traits>
#include <utility>

#include "tracer/interface.hpp"
#include "tracer/torch/python_job.hpp"

namespace doctor::tracer {
namespace {

template <auto Function>
struct Builtin;

template <typename Result, typename... Integers, Result (*Function)(Integers...)>
struct Builtin<Function> {
  static PyObject* call(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t count) noexcept {
    if (count != sizeof...(Integers)) return PyErr_Format(PyExc_TypeError, "%zd arguments", count);
    return [&]<std::size_t... Places>(std::index_sequence<Places...>) -> PyObject* {
      const std::array<std::uint64_t, sizeof...(Integers)> values{
          PyLong_AsUnsignedLongLongMask(arguments[Places])...};
      if (((values[Places] == ~std::uint64_t{0}) || ...) && PyErr_Occurred() != nullptr) return nullptr;
      if constexpr (std::is_void_v<Result>) {
        Function(static_cast<Integers>(values[Places])...);
        Py_RETURN_NONE;
      } else {
        return PyLong_FromUnsignedLongLong(Function(static_cast<Integers>(values[Places])...));
      }
    }(std::index_sequence_for<Integers...>{});
  }

  static PyMethodDef named(const char* name) {
    return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)), METH_FASTCALL, nullptr};
  }
};

std::uint32_t own_stack() {
  try {
    return intern_call_stack();
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

}  // namespace
}  // namespace doctor::tracer

// Replaces the functions of these names in ring.py's module. Like any function of Python's C API, it needs
// the GIL and returns -1 with an exception set.
extern "C" __attribute__((visibility("default"))) int nccl_doctor_add_builtins(PyObject* module) noexcept {
  using namespace doctor::tracer;
  static std::array builtins{Builtin<nccl_doctor_label_operations>::named("label_operations"),
                             Builtin<nccl_doctor_mark_phase>::named("mark_phase"),
                             Builtin<nccl_doctor_steps>::named("steps"),
                             Builtin<nccl_doctor_count_step>::named("count_step"),
                             Builtin<own_stack>::named("own_stack"),
                             PyMethodDef{}};
  return PyModule_AddFunctions(module, builtins.data());
}
