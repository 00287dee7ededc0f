// The one form that PTX, machine code and SPIR-V are lowered to: a kernel with every call inlined, over integer
// registers and a flat address space. An instruction reads only the low `width` bits of its inputs.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/barrier/ir/request.h"
#include "analyzer/model/invariant.h"

namespace whyhang::barrier {

using Reg = std::uint32_t;
using BlockId = std::uint32_t;
using ObjectId = std::uint32_t;
using PlaceId = std::uint32_t;
using SyncId = std::uint32_t;
using Dimensions = std::array<std::uint32_t, 3>;

inline constexpr Reg kUndefined = 0;
inline constexpr ObjectId kNoObject = 0;
inline constexpr PlaceId kNowhere = 0;
inline constexpr std::uint32_t kWarpSize = 32;

enum class Op : std::uint8_t {
  copy,
  add,
  subtract,
  multiply,
  multiply_high_unsigned,
  multiply_high_signed,
  divide_unsigned,
  divide_signed,
  remainder_unsigned,
  remainder_signed,
  min_unsigned,
  min_signed,
  max_unsigned,
  max_signed,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right_unsigned,
  shift_right_signed,
  zero_extend,
  sign_extend,  // to 64 bits
  count_ones,
  leading_zeros,
  reverse_bits,
  permute_bytes,
  join,              // the low and the high 32 bits
  compare_unsigned,  // detail: which of kLess, kEqual, kGreater and kUnordered make it true
  compare_signed,
  compare_float,
  select,  // condition, if true, if false
  float_add,
  float_subtract,
  float_multiply,
  float_multiply_add,  // with one rounding
  float_divide,
  float_min,
  float_max,
  float_round,     // detail: Rounding
  float_resize,    // from the other of 32 and 64 bits
  float_from_int,  // of a 64-bit integer; detail: whether that is signed
  float_to_int,
  // The ones above can be computed from their inputs.
  opaque,       // some function of its inputs
  special,      // detail: Special; input: the axis
  load,         // address; detail: kRealLoad and kVolatileLoad
  store,        // address, value, nothing, guard
  atomic,       // address, value, expected, guard; detail: the Op that combines, `select` for compare-and-swap
  copy_memory,  // to, from, bytes, guard
  high_half,    // does nothing, but says that its input is the high half of a 64-bit number
  require,      // the kernel traps unless its input equals `detail`
  sync,         // inputs: SyncInput; detail: SyncId
};

constexpr bool is_computable(Op op) { return op < Op::opaque; }

// An instruction that writes memory does so only if this input is true, or is kUndefined.
inline constexpr std::size_t kGuard = 3;

inline constexpr std::uint32_t kRealLoad = 1;
inline constexpr std::uint32_t kVolatileLoad = 2;  // or any other that is meant to see what other threads write

inline constexpr std::uint32_t kLess = 1;
inline constexpr std::uint32_t kEqual = 2;
inline constexpr std::uint32_t kGreater = 4;
inline constexpr std::uint32_t kUnordered = 8;

enum class Rounding : std::uint8_t { nearest, toward_zero, down, up };

enum class Special : std::uint8_t {
  thread_id,
  block_size,
  block_id,
  grid_size,
  lane_id,
  warp_id,
  warp_size,
  cluster_size,
  rank_in_cluster,
  grid_workspace,  // what grid.sync() counts arrivals in
  unknown_of_block,
  unknown_of_thread,
};

enum class Space : std::uint8_t { any, local, shared, parameter, global };

// Where each space lies. PTX keeps local and shared addresses in 32 bits.
inline constexpr std::uint64_t kSpaceBytes = 1U << 28U;
constexpr std::uint64_t base_of(Space space) { return static_cast<std::uint64_t>(space) * kSpaceBytes; }
constexpr Space space_of(std::uint64_t address) {
  return address >= base_of(Space::local) && address < base_of(Space::global)
             ? static_cast<Space>(address / kSpaceBytes)
             : Space::global;
}

// As on the hardware, a shared address names a block of the cluster in the bits above its offset.
inline constexpr unsigned kRankShift = 24;
inline constexpr std::uint32_t kMaxClusterBlocks = 16;
inline constexpr std::uint64_t kRankBits = std::uint64_t{kMaxClusterBlocks - 1} << kRankShift;

struct Instruction {
  Op op{};
  std::uint8_t width = 64;
  Space space = Space::any;  // of a memory access, where the code says so
  std::uint32_t detail = 0;
  Reg result = kUndefined;
  std::array<Reg, 4> inputs{};
};

// From the widest to the narrowest. As a value's uniformity: the widest set of threads that agree on it.
enum class Scope : std::uint8_t { grid, cluster, block, warp, thread };

enum class Exchange : std::uint8_t { none, read_lane, ballot, match, reduce, inclusive_scan, exclusive_scan, opaque };

// A PTX warp operation has a mask. A block barrier has an id, and may have a count.
enum SyncInput : std::uint8_t {
  kSyncValue,
  kSyncLane,
  kSyncMaskOrId,
  kSyncCount,
  // Of an mbarrier or a spin.
  kSyncBytes = kSyncLane,
  kSyncAddress = kSyncMaskOrId,
  kSyncRanks = kSyncCount,  // a mask of the cluster's blocks, to do the same at that offset in each
};

// A barrier, or an operation at which threads wait for each other to exchange values.
struct Sync {
  enum class Kind : std::uint8_t {
    barrier,    // of any scope, and a warp operation that names its lanes
    converged,  // a warp operation of machine code, among the lanes that are there
    warpgroup,  // the four warps of a matrix product wait for it; a barrier with a count that cannot be missed
    // At the ones below, each thread acts alone.
    cluster_arrive,
    cluster_wait,
    mbarrier_init,    // value: the count
    mbarrier_arrive,  // value: how many times; it first expects the bytes. The result has the parity in its top bit
    mbarrier_drop,    // the same, and later phases count that many fewer
    mbarrier_copy,    // the bytes have come. They are kUndefined if a tensor map says how many
    mbarrier_test,    // value: a parity. The result is whether the phase with that parity is over
    set_registers,    // value: how many each thread of the warp is to have
    driver_call,      // may do any of those; some GPUs leave a copy between blocks to the driver
    spin,             // value: what a loop that waits for memory has just read
  };

  Scope scope = Scope::block;
  std::string_view name;  // "barrier", "shuffle"
  Exchange exchange = Exchange::none;
  Op combine = Op::add;
  bool aligned = true;  // all threads must come to this very instruction
  bool waits = true;    // false for `bar.arrive`
  PlaceId place = kNowhere;
  Kind kind = Kind::barrier;
  bool is_taken_as_converged = false;  // by the compiler of machine code, which saw no need to gather the lanes first
  bool has_guard = false;              // which may still keep some of them out

  bool is_per_thread() const { return kind >= Kind::cluster_arrive; }
};

struct Phi {
  Reg result = kUndefined;
  std::vector<Reg> inputs;  // one for each predecessor
};

enum class Ending : std::uint8_t { trap, leave, jump, branch };

struct Block {
  std::vector<Phi> phis;
  std::vector<Instruction> code;
  Ending ending = Ending::trap;
  Reg condition = kUndefined;
  std::array<BlockId, 2> next{};  // a branch takes the first if its condition holds
  PlaceId place = kNowhere;
  std::vector<BlockId> predecessors;

  std::size_t successor_count() const { return ending == Ending::branch ? 2 : ending == Ending::jump ? 1 : 0; }
};

struct Register {
  bool is_constant = false;
  ObjectId object = kNoObject;  // that the constant points into
  std::uint64_t value = 0;
};

struct Object {
  Space space{};
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::string_view contents;  // of a table of constants
};

// A scalar within a parameter.
struct Field {
  enum class Kind : std::uint8_t { integer, real, pointer };

  std::uint32_t offset = 0;
  std::uint32_t bytes = 0;
  Kind kind{};
  std::string name;  // empty if unknown
};

struct Parameter {
  ObjectId object = kNoObject;
  std::vector<Field> fields;  // PTX declares only floats
  bool is_structure = false;
};

struct Place {
  std::string_view file;  // empty without line information
  std::uint32_t line = 0;
  PlaceId caller = kNowhere;
  std::size_t text_offset = 0;  // in Kernel::text, or of the instruction in machine code
};

enum class Language : std::uint8_t { cuda, spirv };

// Its views point into the Program that it came from.
struct Kernel {
  Language language{};
  bool is_machine_code = false;
  std::string_view text;
  std::vector<Block> blocks;  // the first is the entry
  std::vector<Register> registers{1};
  std::vector<Object> objects{1};
  std::vector<Place> places{1};
  std::vector<Sync> syncs;
  std::vector<Parameter> parameters;
  Dimensions required_block{};
  Dimensions required_cluster{};
  std::uint32_t max_threads = 0;
  std::uint32_t registers_per_thread = 0;  // at the launch; zero if unknown
  std::uint32_t required_subgroup_size = 0;
};

}  // namespace whyhang::barrier
