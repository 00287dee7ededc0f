#include "interpose/mpi/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "interpose/loader/symbols.h"
#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"

namespace whyhang::interpose::mpi {
namespace {

// Also that of Intel MPI, MVAPICH and Cray MPICH.
constexpr Abi kMpich{
    .handle_bytes = 4,
    .world = 0x44000000,
    .self = 0x44000001,
    .null_communicator = 0x04000000,
    .null_request = 0x2c000000,
    .null_type = 0x0c000000,
    .any_source = -2,
    .any_tag = -1,
    .no_process = -1,
    .ignored_status = 1,
    .ints_in_status = 5,
    .source_in_status = 2,
    .thread_serialized = 2,
    .reductions = {0x58000003, 0x58000004, 0x58000002, 0x58000001, 0x58000006, 0x58000008, 0x5800000a}};

constexpr Abi kStandard{.handle_bytes = sizeof(Word),
                        .world = 0x101,
                        .self = 0x102,
                        .null_communicator = 0x100,
                        .null_request = 0x180,
                        .null_type = 0x200,
                        .any_source = -1,
                        .any_tag = -2,
                        .no_process = -3,
                        .ints_in_status = 8,
                        .thread_serialized = 2048,
                        .reductions = {0x21, 0x24, 0x22, 0x23, 0x28, 0x29, 0x2a}};

// Its handles are the addresses of variables, of which a program may have its own copies.
Abi abi_of_open_mpi(const void* inside) {
  const auto address_of = [&](const char* variable) {
    void* global = system_dlsym()(RTLD_DEFAULT, variable);
    dlerror();
    return reinterpret_cast<Word>(global != nullptr ? global : find_beside(inside, variable, kLibrary));
  };
  return {.handle_bytes = sizeof(Word),
          .world = address_of("ompi_mpi_comm_world"),
          .self = address_of("ompi_mpi_comm_self"),
          .null_communicator = address_of("ompi_mpi_comm_null"),
          .null_request = address_of("ompi_request_null"),
          .null_type = address_of("ompi_mpi_datatype_null"),
          .any_source = -1,
          .any_tag = -1,
          .no_process = -2,
          .ints_in_status = 6,
          .thread_serialized = 2,
          .reductions = {address_of("ompi_mpi_op_sum"), address_of("ompi_mpi_op_prod"), address_of("ompi_mpi_op_min"),
                         address_of("ompi_mpi_op_max"), address_of("ompi_mpi_op_band"), address_of("ompi_mpi_op_bor"),
                         address_of("ompi_mpi_op_bxor")}};
}

std::optional<Abi> abi_of(const void* inside) {
  const LoadedObject object = object_at(inside).value_or(LoadedObject{});
  void* handle = dlopen(object.path.c_str(), RTLD_NOLOAD | RTLD_LAZY);  // it stays open
  const auto defines = [&](const char* symbol) {
    return handle != nullptr && object.range.contains(system_dlsym()(handle, symbol));
  };
  std::optional<Abi> abi;
  if (object.soname.starts_with("libmpi_abi.so.1")) {
    abi = kStandard;
  } else if (defines("ompi_mpi_comm_world")) {
    abi = abi_of_open_mpi(inside);
  } else if (defines("MPIR_Dup_fn")) {
    abi = kMpich;
  }
  dlerror();
  return abi;
}

trace::DataType type_named(std::string_view name) {
  using enum trace::DataType;
  constexpr std::array<std::pair<std::string_view, trace::DataType>, 19> kTypes{{{"MPI_FLOAT", float32},
                                                                                 {"MPI_DOUBLE", float64},
                                                                                 {"MPI_SHORT", int16},
                                                                                 {"MPI_INT", int32},
                                                                                 {"MPI_LONG", int64},
                                                                                 {"MPI_LONG_LONG", int64},
                                                                                 {"MPI_LONG_LONG_INT", int64},
                                                                                 {"MPI_UNSIGNED", uint32},
                                                                                 {"MPI_UNSIGNED_LONG", uint64},
                                                                                 {"MPI_INT16_T", int16},
                                                                                 {"MPI_INT32_T", int32},
                                                                                 {"MPI_INT64_T", int64},
                                                                                 {"MPI_UINT32_T", uint32},
                                                                                 {"MPI_UINT64_T", uint64},
                                                                                 {"MPI_INT8_T", int8},
                                                                                 {"MPI_C_BOOL", boolean},
                                                                                 {"MPI_BYTE", uint8},
                                                                                 {"MPI_CHAR", uint8},
                                                                                 {"MPI_UNSIGNED_CHAR", uint8}}};
  const auto* found = std::ranges::find(kTypes, name, &decltype(kTypes)::value_type::first);
  return found == kTypes.end() ? unknown : found->second;
}

ForkLocal<FixedMap<trace::DataType, 64>> predefined_types;

}  // namespace

bool Library::identify(const void* start) {
  Library found{};
  const auto resolve = [&]<typename Function>(Function*& function, const char* symbol) {
    function = reinterpret_cast<Function*>(find_beside(start, symbol, kLibrary));
    return function != nullptr;
  };
  const bool has_functions =
      resolve(found.rank, "PMPI_Comm_rank") && resolve(found.size, "PMPI_Comm_size") &&
      resolve(found.is_inter, "PMPI_Comm_test_inter") && resolve(found.group, "PMPI_Comm_group") &&
      resolve(found.translate_ranks, "PMPI_Group_translate_ranks") && resolve(found.free_group, "PMPI_Group_free") &&
      (resolve(found.type_size, "PMPI_Type_size_x") || resolve(found.type_size, "PMPI_Type_size_c")) &&
      resolve(found.type_name, "PMPI_Type_get_name") && resolve(found.error_class, "PMPI_Error_class") &&
      resolve(found.query_thread, "PMPI_Query_thread") && resolve(found.test_cancelled, "PMPI_Test_cancelled") &&
      resolve(found.create_key, "PMPI_Comm_create_keyval") && resolve(found.set_attribute, "PMPI_Comm_set_attr");
  const std::optional<Abi> abi = has_functions ? abi_of(reinterpret_cast<void*>(found.rank)) : std::nullopt;
  if (!abi) return false;
  static_cast<Abi&>(found) = *abi;
  library = found;
  return true;
}

Word Library::handle_at(const void* array, std::size_t index) const {
  Word value = 0;
  std::memcpy(&value, static_cast<const char*>(array) + (index * handle_bytes), handle_bytes);
  return value;
}

// A query about no type would raise an error that the job's own call reports elsewhere, or not at all.
trace::Signature Library::describe(std::int64_t count, Word type) const {
  if (count == 0) return {.count = 0, .type = trace::DataType::uint8};
  if (count < 0 || type == 0 || type == null_type) return {};
  const std::uint64_t key = trace::Hash().add(type).value();
  if (const trace::DataType* known = predefined_types->find(key))
    return {.count = static_cast<std::uint64_t>(count), .type = *known};
  constexpr std::size_t kLongestName = 256;
  std::array<char, kLongestName> name{};
  int length = 0;
  std::int64_t bytes = 0;
  if (type_size(type, &bytes) != kSuccess || bytes < 0 || type_name(type, name.data(), &length) != kSuccess) return {};
  const trace::DataType named = type_named(name.data());
  if (named == trace::DataType::unknown || std::cmp_not_equal(bytes_of(named), bytes))
    return {.count = static_cast<std::uint64_t>(count) * bytes, .type = trace::DataType::uint8};
  predefined_types->set(key, named);
  return {.count = static_cast<std::uint64_t>(count), .type = named};
}

trace::Reduction Library::reduction_of(Word operation) const {
  using enum trace::Reduction;
  constexpr std::array kNames{SUM, PRODUCT, MIN, MAX, BAND, BOR, BXOR, unknown};
  return kNames[std::ranges::find(reductions, operation) - reductions.begin()];
}

// In each interface, the classes up to that of MPI_ERR_ARG are about arguments.
bool Library::is_refusal(int error) const {
  constexpr int kLastAboutArguments = 13;
  int found = 0;
  return error_class(error, &found) == kSuccess && found <= kLastAboutArguments;
}

std::int32_t Library::world_rank_of_first(Word communicator) const {
  const int first = 0;
  int translated = kUndefined;
  Word own = 0;
  Word everyone = 0;
  if (group(communicator, &own) != kSuccess) return translated;
  if (group(world, &everyone) == kSuccess) {
    translate_ranks(own, 1, &first, everyone, &translated);
    free_group(&everyone);
  }
  free_group(&own);
  return translated;
}

}  // namespace whyhang::interpose::mpi
