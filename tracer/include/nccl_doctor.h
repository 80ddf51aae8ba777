/* Marks training steps for nccl-doctor, from C or C++. Copy this file into your project.
 *
 *     for (...) { ...; nccl_doctor_step(); }
 *
 * There is nothing to link (with glibc before 2.34, add -ldl). Outside `nccl-doctor run` a call does
 * nothing. SPDX-License-Identifier: Apache-2.0 */
#ifndef NCCL_DOCTOR_H
#define NCCL_DOCTOR_H

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(modernize-*): this is C too */
/* Call once after each optimizer step, from any thread. */
static inline void nccl_doctor_step(void) {
  static void* entry; /* null before the first call, and its own address when there is no doctor */
  void* found = __atomic_load_n(&entry, __ATOMIC_ACQUIRE);
  if (!found) {
    const char* path = getenv("NCCL_DOCTOR_LIBRARY");
    void* library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    found = library ? dlsym(library, "nccl_doctor_mark_step_v1") : NULL;
    if (!found) found = (void*)&entry;
    __atomic_store_n(&entry, found, __ATOMIC_RELEASE);
  }
  if (found != (void*)&entry) {
    void (*mark)(void);
    memcpy((void*)&mark, (const void*)&found, sizeof mark);
    mark();
  }
}
/* NOLINTEND(modernize-*) */

#endif
