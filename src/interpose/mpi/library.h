// The job's MPI. One build serves the three binary interfaces: MPICH's, Open MPI's and the standard one of MPI 5.
#pragma once

#include <array>
#include <cstddef>

#include "interpose/loader/redirection.h"
#include "trace/operation.h"

namespace whyhang::interpose::mpi {

inline constexpr std::string_view kLibrary = "libmpi";
inline constexpr int kSuccess = 0;
inline constexpr int kUndefined = -32766;

using Status = std::array<int, 8>;  // the largest

struct Abi {
  std::size_t handle_bytes;
  Word world;
  Word self;
  Word null_communicator;
  Word null_request;
  Word null_type;
  int any_source;
  int any_tag;
  int no_process;
  Word ignored_status;
  std::size_t ints_in_status;
  std::size_t source_in_status;  // the tag follows it
  int thread_serialized;
  std::array<Word, 7> reductions;  // SUM, PROD, MIN, MAX, BAND, BOR, BXOR
};

// Its queries go to the profiling interface, so that other tools do not see them.
struct Library : Abi {
  // False if the library beside that function is unknown.
  static bool identify(const void* start);

  Word handle(Word argument) const {
    return handle_bytes == sizeof(Word) ? argument : static_cast<std::uint32_t>(argument);
  }
  Word handle_at(const void* array, std::size_t index = 0) const;

  // Of a predefined type, that many elements. Of any other, their bytes.
  trace::Signature describe(std::int64_t count, Word type) const;
  trace::Reduction reduction_of(Word operation) const;
  // A call with bad arguments has done nothing.
  bool is_refusal(int error) const;
  std::int32_t world_rank_of_first(Word communicator) const;

  using Attribute = int(Word communicator, int key, void*, void*);
  int (*rank)(Word, int*);
  int (*size)(Word, int*);
  int (*is_inter)(Word, int*);
  int (*group)(Word, Word*);
  int (*translate_ranks)(Word, int, const int*, Word, int*);
  int (*free_group)(Word*);
  int (*type_size)(Word, std::int64_t*);
  int (*type_name)(Word, char*, int*);
  int (*error_class)(int, int*);
  int (*query_thread)(int*);
  int (*test_cancelled)(const int*, int*);
  int (*create_key)(int (*copy)(Word, int, void*, void*, void*, int*), Attribute* on_delete, int*, void*);
  int (*set_attribute)(Word, int, void*);
};

// Valid once it has been identified.
inline constinit Library library{};

}  // namespace whyhang::interpose::mpi
