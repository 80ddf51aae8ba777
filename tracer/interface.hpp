// The C interface of libnccl-doctor-tracer.so, through which the native kernel and Python both write.
// It is internal: both are shipped with the library. Programs use tracer/include/nccl_doctor.h.
//
// No function here throws, or blocks except at a replay's breakpoint. Without a ring, each does nothing and
// returns zero.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "tracer/ring/call.hpp"

#pragma GCC visibility push(default)
extern "C" {

// Gives this process a new ring in the folder that NCCL_DOCTOR_RINGS names. Returns whether it has one.
bool nccl_doctor_open();
bool nccl_doctor_is_open();
// The same answer, for a caller that is about to describe an operation. The ring is fetched meanwhile.
bool nccl_doctor_prepare_issue();

// An entry's text is `name=value` fields, each ended by a NUL. A non-zero `key` lets lookup find it.
std::uint32_t nccl_doctor_add_entry(doctor::EntryKind kind, const char* text, std::size_t size,
                                    bool dispensable, std::uint64_t key);
std::uint32_t nccl_doctor_lookup(std::uint64_t key);

// Ties a c10d::ProcessGroup's address to a group entry, for its CPU tensors or for the others. A group
// of zero unties it. find returns the group in the low half, and the Backend in the high half.
void nccl_doctor_bind_group(std::uint64_t address, bool device, std::uint32_t group, doctor::Backend backend);
std::uint64_t nccl_doctor_find_group(std::uint64_t address, bool device);

// Says which module the object at `address` stands for. The text must last as long as the process, and null
// forgets the object. It needs no ring, and takes no room in one until an operation is for that module.
void nccl_doctor_name_object(std::uint64_t address, const char* module);
// The label of that module in the phase that the process is in, or zero.
std::uint32_t nccl_doctor_label_of_object(std::uint64_t address);

// These follow ring::Writer's methods of the same names.
doctor::Ticket nccl_doctor_issue(const doctor::Call* call);
void nccl_doctor_update_open(doctor::Ticket ticket, std::uint8_t set, std::uint8_t clear);
void nccl_doctor_begin_wait(doctor::Ticket ticket, bool timed);
void nccl_doctor_end_wait(doctor::Ticket ticket, doctor::Outcome outcome);
void nccl_doctor_finish(doctor::Ticket ticket, doctor::Outcome outcome);
void nccl_doctor_withdraw(doctor::Ticket ticket, const doctor::Call* call);
void nccl_doctor_close(doctor::Ticket ticket);
void nccl_doctor_count_received(std::uint32_t group, std::int32_t source, std::int32_t tag);
void nccl_doctor_set_label(std::uint32_t label);
void nccl_doctor_label_operations(std::uint32_t label);
void nccl_doctor_mark_phase(std::uint32_t label, std::uint8_t flags, std::uint32_t stack,
                            std::uint64_t graph_nodes);
std::uint64_t nccl_doctor_steps();
void nccl_doctor_set_flags(std::uint64_t flags);
void nccl_doctor_record_exit(int code);
void nccl_doctor_count_step();

// Copies kSampledValues evenly spaced values of each of `count` arrays into a row of `rows`. It needs no
// ring.
void nccl_doctor_read_values(std::size_t count, const float* const* arrays, const std::uint64_t* elements,
                             float* rows);
// Records `count` parameters as they were before their optimizer's step number `update`. The first `readable`
// of them each have a row in `rows`, and the row of their first sample in `first_rows`. The flags that
// follow from those values are added to `sample_flags`.
void nccl_doctor_sample(std::uint32_t update, std::uint32_t step, std::size_t count,
                        const std::uint32_t* parameters, const std::uint8_t* sample_flags,
                        std::size_t readable, const float* rows, const float* first_rows);

// For the layers below c10d. What NCCL does within a call in progress on its thread belongs to that call.
doctor::CallInProgress nccl_doctor_call_in_progress();
bool nccl_doctor_traces_c10d();
doctor::Ticket nccl_doctor_issue_below_c10d(const doctor::Call* call);
void nccl_doctor_enqueue(doctor::Ticket ticket, std::uint32_t queue, std::uint32_t batch);
// The batch shows in that lane's gauge from now on. Any other lane makes its state unknown.
void nccl_doctor_watch(std::uint32_t queue, std::uint32_t batch, doctor::Lane lane);
void nccl_doctor_abort(std::uint32_t queue, std::uint32_t group);
// The result is null if there is no room, and does not outlive a fork.
std::atomic<std::uint64_t>* nccl_doctor_gauge(doctor::Lane lane, std::uint32_t group, std::int32_t key);
// The whole pages in which all gauges lie.
void* nccl_doctor_gauge_pages(std::size_t* size);

// Behind the public header's nccl_doctor_step(). Programs look this name up at run time, so it stays.
void nccl_doctor_mark_step_v1();
}
#pragma GCC visibility pop
