/* Reads the calling thread's own Python stack without the GIL.
 *
 * The kernel runs with the GIL released, and taking it back costs milliseconds beside a busy thread and
 * can deadlock under DDP's mutex. It need not: a thread's frames cannot change while that thread is
 * here, they keep their code objects alive, and the fields we read never change. Nothing that runs
 * there allocates or counts a reference. The layouts come from the job's own Python headers. */
#define Py_BUILD_CORE 1
#include <Python.h>

#ifdef Py_GIL_DISABLED
#error "the frames of a free-threaded Python cannot be read this way"
#elif PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif

#include "tracer/torch/python_frames.h"

static struct python_frame frame_at(PyCodeObject* code, int instruction) {
  const uint64_t words[] = {(uintptr_t)code, (uintptr_t)code->co_filename, (uintptr_t)code->co_name,
                            (uint64_t)code->co_firstlineno << 32 | (uint32_t)instruction};
  uint64_t key = 0;
  for (size_t i = 0; i < sizeof words / sizeof *words; ++i) {
    key = ((key << 27 | key >> 37) ^ words[i]) * 0x9e3779b97f4a7c15;
  }
  return (struct python_frame){code, instruction * (int)sizeof(_Py_CODEUNIT), key};
}

/* A function is known by its name alone, as decorators hide its code. Python interns those names. */
enum { kMaxWatched = 8 };
static struct {
  _Atomic int count;
  int places[kMaxWatched];
  PyObject* names[kMaxWatched];
} watched;

/* Needs the GIL, and an interned name. */
__attribute__((visibility("default"))) void nccl_doctor_watch_argument(PyObject* name, int place) {
  if (watched.count == kMaxWatched) return;
  watched.names[watched.count] = Py_NewRef(name);
  watched.places[watched.count] = place;
  ++watched.count;
}

#if PY_VERSION_HEX >= 0x030B0000
typedef _PyInterpreterFrame Frame;
#else
typedef PyFrameObject Frame;
#endif

/* An argument that an inner function refers to is kept in a cell. */
static PyObject* argument_of(Frame* frame, PyCodeObject* code, int place) {
  if (place >= code->co_argcount) return NULL;
#if PY_VERSION_HEX >= 0x030E0000
  const _PyStackRef slot = frame->localsplus[place];
  PyObject* value = PyStackRef_IsNull(slot) ? NULL : PyStackRef_AsPyObjectBorrow(slot);
#elif PY_VERSION_HEX >= 0x030B0000
  PyObject* value = frame->localsplus[place];
#else
  PyObject* value = frame->f_localsplus[place];
  for (Py_ssize_t cell = 0; code->co_cell2arg && cell < PyTuple_GET_SIZE(code->co_cellvars); ++cell) {
    if (code->co_cell2arg[cell] == place) value = frame->f_localsplus[code->co_nlocals + cell];
  }
#endif
  return value && PyCell_Check(value) ? PyCell_GET(value) : value;
}

static void look_for_subject(Frame* frame, PyCodeObject* code, const void** subject) {
  for (int i = watched.count; !*subject && i-- > 0;) {
    if (code->co_name == watched.names[i]) *subject = argument_of(frame, code, watched.places[i]);
  }
}

__attribute__((hot)) int read_python_frames(struct python_frame* frames, int limit, const void** subject) {
  /* A finalizing interpreter frees the states of its daemon threads under them. */
  PyThreadState* thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
  if (!thread) return 0;
  int count = 0;
#if PY_VERSION_HEX >= 0x030D0000
  for (Frame* frame = thread->current_frame; frame && count < limit; frame = frame->previous) {
    if (_PyFrame_IsIncomplete(frame)) continue;
    frames[count] = frame_at(_PyFrame_GetCode(frame), _PyInterpreterFrame_LASTI(frame));
#elif PY_VERSION_HEX >= 0x030B0000
  for (Frame* frame = thread->cframe->current_frame; frame && count < limit; frame = frame->previous) {
#if PY_VERSION_HEX >= 0x030C0000
    if (frame->owner == FRAME_OWNED_BY_CSTACK) continue;
#endif
    if (_PyFrame_IsIncomplete(frame)) continue;
    frames[count] = frame_at(frame->f_code, _PyInterpreterFrame_LASTI(frame));
#else
  for (Frame* frame = thread->frame; frame && count < limit; frame = frame->f_back) {
    frames[count] = frame_at(frame->f_code, frame->f_lasti);
#endif
    look_for_subject(frame, frames[count++].code, subject);
  }
  return count;
}

static PyObject* on_exception;

/* Needs the GIL. */
__attribute__((visibility("default"))) void nccl_doctor_on_exception(PyObject* function) {
  on_exception = Py_NewRef(function);
}

static int call_on_exception(void* function) {
  PyObject* result = PyObject_CallNoArgs(function);
  Py_XDECREF(result);
  return result ? 0 : -1; /* a signal's handler may have raised */
}

/* Another thread may hold the exception too, and change it, so it is left to be read under the GIL. */
void mention_exception_in_hand(void) {
  for (_PyErr_StackItem* item = PyGILState_GetThisThreadState()->exc_info; item; item = item->previous_item) {
    if (on_exception && item->exc_value && item->exc_value != Py_None) {
      Py_AddPendingCall(call_on_exception, on_exception);
      return;
    }
  }
}

/* Python's own encoders allocate, which needs the GIL. */
static size_t append_field(char* text, size_t used, size_t size, const char* name, PyObject* value) {
  used += (size_t)snprintf(text + used, size - used, "%s=", name);
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(value) && used + 5 < size; ++i) {
    const Py_UCS4 point = PyUnicode_READ_CHAR(value, i);
    if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) { /* or a path's undecodable byte */
      text[used++] = (char)point;
      continue;
    }
    int shift = point < 0x800 ? 6 : point < 0x10000 ? 12 : 18;
    text[used++] = (char)(0xff80 >> (shift / 6) | point >> shift);
    while ((shift -= 6) >= 0) text[used++] = (char)(0x80 | (point >> shift & 0x3f));
  }
  text[used] = '\0';
  return used + 1;
}

size_t describe_python_frame(const struct python_frame* frame, char* text, size_t size) {
  PyCodeObject* code = frame->code;
  size_t used = (size_t)snprintf(text, size, "line=%d", PyCode_Addr2Line(code, frame->instruction)) + 1;
  used = append_field(text, used, size / 4, "function", code->co_name);
  return append_field(text, used, size, "file", code->co_filename);
}
