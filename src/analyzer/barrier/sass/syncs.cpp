// Lifts the machine instructions at which threads wait for each other.
//
// A shuffle or a vote has no mask here. It works among the lanes that run together, and where the compiler cannot prove
// which those are, it puts a WARPSYNC with the mask before it. So only that can be missed.

#include <unordered_set>

#include "analyzer/barrier/ir/shuffle.h"
#include "analyzer/barrier/sass/machine.h"

namespace whyhang::barrier {
namespace {

class SyncLifter {
 public:
  SyncLifter(Machine& machine, const SassInstruction& instruction, const SyncSite& site)
      : machine_(machine), builder_(machine.builder), in_(instruction), site_(site) {}

  void lift() {
    const std::string_view name = in_.name;
    if (name == "BAR") return block_barrier();
    if (name == "SYNCS") return mbarrier();
    if (name == "STS") return set_up_mbarrier(0);
    if (name == "SHFL") return shuffle();
    if (name == "VOTE" || name == "VOTEU") return vote();
    if (name == "MATCH" || name == "REDUX" || name == "CREDUX") return match_or_reduce();
    if (name == "ELECT") return elect();
    if (name == "WARPGROUP") return builder_.wait_for_warpgroup(site_.place);
    if (name == "STAS" || name == "REDAS") return store_to_other_block();
    if (name == "UBLKCP" || name == "UBLKRED" || name == "UTMALDG" || name == "UTCBAR" || name == "UGETNEXTWORKID")
      return once_for_the_warp();
    if (name == "NOP") {
      among_converged("warp barrier", Exchange::none, 32, kUndefined);
    } else if (name == "UCGABAR_ARV" || name == "UCGABAR_WAIT") {
      alone(name == "UCGABAR_ARV" ? Kind::cluster_arrive : Kind::cluster_wait, {});
    } else if (name == "USETMAXREG") {
      machine_.write(in_.predicate(0), builder_.constant(1));
      alone(Kind::set_registers, {source(0)});
    } else if (name == "ARRIVES" && in_.has("ARVCNT")) {
      alone(Kind::mbarrier_arrive, {number(1), number(0), mbarrier_at(0)});
    }
  }

  void broadcast() {
    const Reg takes_part = builder_.emit(Op::zero_extend, 1, machine_.predicate(in_.guard));
    const Reg first = first_lane_of(among_converged("warp vote", Exchange::ballot, 1, takes_part));
    const Reg any = among_converged("warp vote", Exchange::reduce, 1, takes_part, kUndefined, Op::bit_or);
    const Reg value = among_converged("shuffle", Exchange::read_lane, 32, source(1), first);
    machine_.write(in_.value(0), builder_.select(takes_part, source(1), builder_.select(any, value, source(0))));
    machine_.write(in_.predicate(0), number(0));
  }

 private:
  using Kind = Sync::Kind;

  Reg number(std::uint64_t value) { return builder_.constant(value); }
  Reg emit(Op op, Reg a, Reg b = kUndefined) { return builder_.emit(op, 32, a, b); }
  Reg source(std::size_t index) { return machine_.integer(in_.value(index)); }
  Reg alone(Kind kind, std::array<Reg, 4> inputs) { return builder_.sync(kind, site_.place, inputs); }
  Reg mbarrier_at(std::size_t index) { return machine_.address(in_.value(index), Space::shared, false); }

  [[noreturn]] void refuse() const {
    throw Unsupported("it has the instruction " + std::string(in_.name) + std::string(in_.modifiers) +
                      ", which is not modelled");
  }

  Reg among_converged(std::string_view name, Exchange exchange, unsigned width, Reg value, Reg lane = kUndefined,
                      Op combine = Op::add) {
    return builder_.sync({Scope::warp, name, exchange, combine, false, true, site_.place, Kind::converged}, width,
                         {value, lane});
  }

  // If the id and the count are both in registers, they share one.
  void block_barrier() {
    if (!in_.has("SYNC") && !in_.has("ARV") && !in_.has("RED")) refuse();
    Sync sync{.name = "barrier", .aligned = !site_.is_unaligned, .waits = !in_.has("ARV"), .place = site_.place};
    sync.is_taken_as_converged = site_.is_taken_as_converged && in_.value_count() == 1;
    sync.has_guard = in_.guard.slot != kConstantSlot;
    Reg count = in_.value_count() > 1 ? source(1) : kUndefined;
    if (count != kUndefined && in_.value(0).kind == SassOperand::Kind::reg &&
        in_.value(1).kind == SassOperand::Kind::reg)
      count = emit(Op::shift_right_unsigned, count, number(16));
    if (count != kUndefined) count = emit(Op::bit_and, count, number(0xfff));
    const Reg id = emit(Op::bit_and, source(0), number(15));
    if (!in_.has("RED")) {
      builder_.sync(sync, 32, {kUndefined, kUndefined, id, count});
      return;
    }
    sync.exchange = Exchange::reduce;
    sync.combine = in_.has("POPC") ? Op::add : in_.has("AND") ? Op::bit_and : Op::bit_or;
    const Reg vote = builder_.emit(Op::zero_extend, 1, machine_.predicate(in_.predicate(0)));
    machine_.write_slot(kBarrierResult, builder_.sync(sync, 32, {vote, kUndefined, id, count}));
  }

  // The operand after the address is its first state.
  void set_up_mbarrier(std::size_t address) {
    constexpr std::uint64_t kCountLimit = 1U << 20U;  // the state has the count as its distance from this
    const Reg count =
        emit(Op::subtract, number(kCountLimit), emit(Op::shift_right_unsigned, source(address + 1), number(1)));
    alone(Kind::mbarrier_init, {emit(Op::bit_and, count, number(kCountLimit - 1)), kUndefined, mbarrier_at(address)});
  }

  // In `.A1T0`, A is the arrivals and T the bytes to expect; R means the register, and X that its bytes have come.
  void mbarrier() {
    if (in_.has("EXCH")) {
      set_up_mbarrier(1);
    } else if (in_.has("PHASECHK")) {
      machine_.write(in_.predicate(0),
                     alone(Kind::mbarrier_test,
                           {emit(Op::shift_right_unsigned, source(1), number(31)), kUndefined, mbarrier_at(0)}));
    } else if (in_.has("A0TX")) {
      alone(Kind::mbarrier_copy, {kUndefined, source(2), mbarrier_at(1)});
    } else if (in_.has("ARRIVE") && !in_.has("A0T1") && !in_.has("MULTICAST")) {
      const Reg count = in_.has("ART0") ? source(2) : number(in_.has("A0TR") ? 0 : 1);
      const Reg bytes = in_.has("ART0") || in_.has("A1T0") ? number(0) : source(2);
      machine_.write(
          in_.value(0),
          alone(in_.has("OPTOUT") ? Kind::mbarrier_drop : Kind::mbarrier_arrive, {count, bytes, mbarrier_at(1)}), 64);
    } else if (!in_.has("CCTL") && !in_.has("A0T1")) {  // cp.async expects one unit and then brings it
      refuse();
    }
  }

  // The address is a pair: where the data goes, and the mbarrier.
  void store_to_other_block() {
    SassOperand operand = in_.value(0);
    const unsigned words = in_.has("128") ? 4 : in_.has("64") ? 2 : 1;
    const Reg to = machine_.address(operand, Space::shared, false);
    for (unsigned word = 0; word < words; ++word) {
      const Reg value = in_.name == "STAS" ? machine_.slot(in_.value(1).slot + word) : builder_.opaque({});
      builder_.store(builder_.offset(to, 4ULL * word), value, 32, Space::shared);
    }
    alone(Kind::mbarrier_copy, {kUndefined, number(4ULL * words), machine_.slot(operand.slot + 1)});
  }

  Reg first_lane_of(Reg lanes) { return emit(Op::leading_zeros, emit(Op::reverse_bits, lanes)); }
  Reg is_own(Reg lane) { return builder_.equal(32, lane, builder_.special(Special::lane_id)); }

  void once_for_the_warp() {
    if (site_.runs_for_each_lane) return report_to_mbarrier();
    const Reg is_first = is_own(first_lane_of(among_converged("warp vote", Exchange::ballot, 1, number(1))));
    const BlockId acts = builder_.new_block();
    const BlockId after = builder_.new_block();
    machine_.end_block();
    builder_.branch(is_first, acts, after, site_.place);
    builder_.enter(acts);
    report_to_mbarrier();
    builder_.jump(after);
    builder_.enter(after);
  }

  // A copy's mbarrier is in the register after that of its destination. Its third operand has the blocks to multicast
  // to in its high half, and for a plain copy the size in units of 16 bytes in the low one.
  void report_to_mbarrier() {
    const bool is_multicast = in_.has("MULTICAST");
    if (in_.name == "UGETNEXTWORKID")
      return builder_.find_no_more_work(mbarrier_at(0), mbarrier_at(1), in_.has("BROADCAST"), site_.place);
    if (in_.name == "UTCBAR") {
      alone(Kind::mbarrier_arrive, {number(1), number(0), mbarrier_at(0), is_multicast ? source(2) : kUndefined});
      return;
    }
    const Reg bytes = in_.name == "UTMALDG"
                          ? kUndefined
                          : emit(Op::shift_left, builder_.emit(Op::zero_extend, 16, source(2)), number(4));
    const Reg address = machine_.slot(in_.value(0).uniform_slot + 1);
    Reg ranks = is_multicast ? emit(Op::shift_right_unsigned, source(2), number(16)) : kUndefined;
    if (is_multicast && in_.has("2CTA")) ranks = builder_.one_of_each_pair(ranks, address);
    alone(Kind::mbarrier_copy, {kUndefined, bytes, address, ranks});
  }

  void shuffle() {
    const ShuffleMode mode = in_.has("IDX")    ? ShuffleMode::index
                             : in_.has("UP")   ? ShuffleMode::up
                             : in_.has("DOWN") ? ShuffleMode::down
                                               : ShuffleMode::butterfly;
    const auto [lane, is_valid] = source_of_shuffle(builder_, mode, source(2), source(3));
    machine_.write(in_.value(0), among_converged("shuffle", Exchange::read_lane, 32, source(1), lane));
    machine_.write(in_.predicate(0), is_valid);
  }

  void vote() {
    const Reg own = builder_.emit(Op::zero_extend, 1, machine_.predicate(in_.predicate(1)));
    if (in_.value_count() > 0) machine_.write(in_.value(0), among_converged("warp vote", Exchange::ballot, 1, own));
    if (in_.predicate(0).slot == kConstantSlot) return;
    const Exchange exchange = in_.has("EQ") ? Exchange::opaque : Exchange::reduce;
    machine_.write(in_.predicate(0), among_converged("warp vote", exchange, 1, own, kUndefined,
                                                     in_.has("ALL") ? Op::bit_and : Op::bit_or));
  }

  Op reducing_op() const {
    const bool is_signed = in_.has("S32");
    if (in_.has("MIN")) return is_signed ? Op::min_signed : Op::min_unsigned;
    if (in_.has("MAX")) return is_signed ? Op::max_signed : Op::max_unsigned;
    return in_.has("SUM") ? Op::add : in_.has("OR") ? Op::bit_or : in_.has("XOR") ? Op::bit_xor : Op::bit_and;
  }

  void match_or_reduce() {
    const unsigned width = in_.has("U64") ? 64 : 32;
    const Exchange exchange = in_.name == "MATCH" ? (in_.has("ANY") ? Exchange::match : Exchange::opaque)
                              : in_.has("F32")    ? Exchange::opaque
                                                  : Exchange::reduce;
    const Reg result = among_converged("warp reduction", exchange, width, machine_.plain(in_.value(1), width),
                                       kUndefined, reducing_op());
    machine_.write(in_.value(0), result);
    machine_.write(in_.predicate(0), result);
  }

  void elect() {
    if (site_.runs_for_each_lane) return machine_.write(in_.predicate(0), number(1));
    const Reg leader =
        first_lane_of(among_converged("warp vote", Exchange::ballot, 1, machine_.predicate(in_.predicate(1))));
    machine_.write(in_.value(0), leader);
    machine_.write(in_.predicate(0), is_own(leader));
  }

  Machine& machine_;
  Builder& builder_;
  const SassInstruction& in_;
  SyncSite site_;
};

}  // namespace

bool is_sass_sync(const SassInstruction& instruction) {
  static const std::unordered_set<std::string_view> kNames{
      "BAR",  "SYNCS", "SHFL",    "VOTE",   "VOTEU",       "MATCH",        "REDUX",      "CREDUX",  "ELECT",
      "STAS", "REDAS", "UTMALDG", "UTCBAR", "UCGABAR_ARV", "UCGABAR_WAIT", "USETMAXREG", "ARRIVES", "UGETNEXTWORKID"};
  const std::string_view name = instruction.name;
  if (name == "UBLKCP" || name == "UBLKRED") return instruction.modifiers.starts_with(".S");
  return name == "WARPGROUP" ? instruction.has("DEPBAR") : kNames.contains(name);
}

void lift_sync(Machine& machine, const SassInstruction& instruction, const SyncSite& site) {
  SyncLifter(machine, instruction, site).lift();
}

void lift_broadcast(Machine& machine, const SassInstruction& instruction, PlaceId place) {
  SyncLifter(machine, instruction, {place}).broadcast();
}

void lift_warp_barrier(Machine& machine, Reg mask, PlaceId place) {
  machine.builder.sync({.scope = Scope::warp, .name = "warp operation", .aligned = false, .place = place}, 32,
                       {kUndefined, kUndefined, mask});
}

}  // namespace whyhang::barrier
