#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct python_frame {
  void* code;
  int instruction; /* in bytes */
  uint64_t key;    /* tells this place from any other, even if its code object's address is reused */
};

/* The calling thread's Python frames, innermost first. Returns how many were stored. If some are of
 * functions that were given to nccl_doctor_watch_argument, `subject` gets that argument of the innermost. */
int read_python_frames(struct python_frame* frames, int limit, const void** subject);

/* The frame's catalog entry. Returns its length, which is less than `size`. */
size_t describe_python_frame(const struct python_frame* frame, char* text, size_t size);

/* If the calling thread is in an `except` or `finally` block with an exception in hand, has Python's main
 * thread call the function that was given to nccl_doctor_on_exception, before its next instruction. */
void mention_exception_in_hand(void);

#ifdef __cplusplus
}
#endif
