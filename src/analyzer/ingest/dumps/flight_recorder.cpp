#include "analyzer/ingest/dumps/flight_recorder.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>

#include "analyzer/ingest/common/torch_names.h"
#include "analyzer/ingest/io/cursor.h"
#include "analyzer/ingest/io/limits.h"

namespace whyhang {
namespace {

using trace::Operation;
using trace::Progress;

// A pickle can name one long list in every entry, so no more than this is looked at.
constexpr std::size_t kMaxFramesOfEntry = 200;
constexpr std::size_t kMaxDimensions = 64;
constexpr std::size_t kMaxFieldsOfEntry = 100;
constexpr std::size_t kLongestName = 4096;
constexpr std::size_t kMaxGroupsOfRank = 20'000;

std::string_view name_in(Value value) { return value.text().substr(0, kLongestName); }

std::int64_t counter_in(Value value) {
  const std::int64_t number = value.number().value_or(0);
  return number < 0 || std::cmp_greater(number, kHighestSequence) ? 0 : number;
}

struct DumpEntry {
  Value group, name, input_sizes, output_sizes, input_types, frames;
  std::string_view state;
  std::int64_t record = 0, local_id = -1, collective = 0, transfer = 0, created = 0, completed = 0, timeout_ms = 0;
  bool has_started = false;
  bool retired = false;
  bool is_p2p = false;
};

std::int64_t integer_in(Value value) { return value.type == Value::Type::integer ? value.integer : 0; }
std::int64_t time_in(Value value) { return std::max<std::int64_t>(integer_in(value), 0); }
std::int64_t timeout_in(Value value) { return std::min<std::int64_t>(time_in(value), UINT32_MAX); }

struct Field {
  std::string_view name;
  void (*set)(DumpEntry&, Value) = nullptr;
};

constexpr Field kFields[]{
    {"record_id", [](DumpEntry& entry, Value value) { entry.record = counter_in(value); }},
    {"pg_id", [](DumpEntry& entry, Value value) { entry.local_id = integer_in(value); }},
    {"process_group", [](DumpEntry& entry, Value value) { entry.group = value; }},
    {"collective_seq_id", [](DumpEntry& entry, Value value) { entry.collective = counter_in(value); }},
    {"p2p_seq_id", [](DumpEntry& entry, Value value) { entry.transfer = counter_in(value); }},
    {"profiling_name", [](DumpEntry& entry, Value value) { entry.name = value; }},
    {"time_created_ns", [](DumpEntry& entry, Value value) { entry.created = time_in(value); }},
    {"time_discovered_completed_ns", [](DumpEntry& entry, Value value) { entry.completed = time_in(value); }},
    {"time_discovered_started_ns", [](DumpEntry& entry, Value value) { entry.has_started = time_in(value) != 0; }},
    {"input_sizes", [](DumpEntry& entry, Value value) { entry.input_sizes = value; }},
    {"output_sizes", [](DumpEntry& entry, Value value) { entry.output_sizes = value; }},
    {"input_dtypes", [](DumpEntry& entry, Value value) { entry.input_types = value; }},
    {"state", [](DumpEntry& entry, Value value) { entry.state = value.text(); }},
    {"retired", [](DumpEntry& entry, Value value) { entry.retired = integer_in(value) != 0; }},
    {"timeout_ms", [](DumpEntry& entry, Value value) { entry.timeout_ms = timeout_in(value); }},
    {"is_p2p", [](DumpEntry& entry, Value value) { entry.is_p2p = integer_in(value) != 0; }},
    {"frames", [](DumpEntry& entry, Value value) { entry.frames = value; }},
};

struct ProfilingName {
  BackendName backend;
  Operation operation{};
  std::int32_t own_place = trace::kNoPeer;
  std::int32_t peer = trace::kNoPeer;
  bool closes_launch = false;
  bool is_part = false;  // of a collective over several tensors
};

// "nccl:all_reduce", "nccl:send 0->3", "nccl:recv 0<-3"
ProfilingName parse_profiling_name(std::string_view text) {
  Cursor cursor(text);
  ProfilingName name{.backend = backend_named(Cursor(text).word(":"))};
  cursor.skip_past(":");
  const std::string_view operation = cursor.word();
  name.operation = operation_named(operation);
  name.closes_launch = operation == "coalesced";
  name.is_part = operation.ends_with("coalesced") || operation.ends_with("_oop");
  name.own_place = cursor.rank().value_or(trace::kNoPeer);
  if (cursor.take("->") || cursor.take("<-")) name.peer = cursor.rank().value_or(trace::kNoPeer);
  return name;
}

class DumpReader {
 public:
  DumpReader(const Document& document, Value root) : document_(document), root_(root) {}

  Observation read(RankLists& rank_lists) {
    read_config(rank_lists);
    const std::span<const Value> entries = document_.items(document_.at(root_, "entries"));
    observation_.calls.reserve(entries.size());
    for (const Value entry : entries) add_entry(fields_of(entry));
    read_status();
    drop_earlier_lives();
    conclude_retired_calls();
    return std::move(observation_);
  }

 private:
  struct GroupState {
    std::int64_t local_id = -1;
    std::optional<DumpEntry> last;
    std::size_t launch_start = 0;  // among the calls
    std::size_t life_start = 0;    // after the group was last made anew
    bool has_transfers = false;
    bool coalesces = false;
    std::vector<std::pair<std::size_t, std::int64_t>> open_transfers;  // the call and its number
  };

  std::uint32_t group_named(std::string_view name, std::string_view description) {
    const auto [known, is_new] = group_indices_.try_emplace(name, states_.size());
    if (is_new) {
      if (states_.size() == kMaxGroupsOfRank)
        throw InputError(fmt::format("names more than {} groups, which no rank has; leave it out", kMaxGroupsOfRank));
      observation_.groups.push_back({.key = std::string(name), .description = std::string(description)});
      states_.emplace_back();
    }
    return known->second;
  }

  void read_config(RankLists& rank_lists) {
    std::unordered_map<const char*, RankList> parsed;
    document_.for_each_field(document_.at(root_, "pg_config"), [&](Value name, Value config) {
      if (document_.items(config).size() > kMaxFieldsOfEntry) return;
      const Value ranks = document_.at(config, "ranks");
      const auto [list, is_new] = parsed.try_emplace(ranks.text().data());
      if (is_new) list->second = rank_lists.parse(ranks.text());
      observation_.groups[group_named(name_in(name), name_in(document_.at(config, "desc")))].ranks = list->second;
    });
  }

  // Entries list their fields in one order, and a pickle holds each name once.
  DumpEntry fields_of(Value dict) {
    DumpEntry entry;
    if (document_.items(dict).size() > kMaxFieldsOfEntry) return entry;
    Field* field = last_fields_.data();
    document_.for_each_field(dict, [&](Value name, Value value) {
      const std::string_view key = name.text();
      if (key.data() != field->name.data() || key.size() != field->name.size()) {
        const auto* known = std::ranges::find(kFields, key, &Field::name);
        *field = {key, known == std::end(kFields) ? nullptr : known->set};
      }
      if (field->set != nullptr) field->set(entry, value);
      ++field;
    });
    return entry;
  }

  std::uint64_t elements_of(Value shape) const {
    if (document_.items(shape).size() > kMaxDimensions) return trace::kNoCount;
    std::uint64_t count = 1;
    for (const Value extent : document_.items(shape)) count *= extent.number().value_or(0);
    return count;
  }

  // In an all_gather or a reduce_scatter of lists, each member's part may have a size of its own. Every member lists
  // all parts, so that list is what must agree, and its sum stands for it. None if the parts are equal.
  std::optional<std::uint64_t> elements_of_uneven_parts(Value sizes) {
    const std::span<const Value> parts = document_.items(sizes);
    if (parts.size() < 2) return std::nullopt;
    const auto [known, is_new] = uneven_sums_.try_emplace(parts.data());
    if (!is_new) return known->second;
    const std::uint64_t first = elements_of(parts.front());
    std::uint64_t sum = 0;
    bool is_even = true;
    for (const Value part : parts) {
      const std::uint64_t count = elements_of(part);
      sum += count;
      is_even = is_even && count == first;
    }
    if (!is_even) known->second = sum;
    return known->second;
  }

  trace::DataType type_named(std::string_view name) {
    if (name.data() != last_type_.first) last_type_ = {name.data(), torch_type_named(name)};
    return last_type_.second;
  }

  // What may legally differ between members stays unknown.
  trace::Signature signature_of(const DumpEntry& entry, const ProfilingName& name) {
    trace::Signature signature{.peer = name.peer, .operation = name.operation};
    const Operation operation = name.operation;
    if (name.is_part || operation == Operation::barrier || operation == Operation::scatter ||
        operation == Operation::unknown)
      return signature;
    const std::span<const Value> types = document_.items(entry.input_types);
    if (!types.empty()) signature.type = type_named(types.front().text());
    if (operation == Operation::all_to_all || operation == Operation::gather) return signature;
    const bool scatters = operation == Operation::reduce_scatter;
    const std::span<const Value> own = document_.items(scatters ? entry.output_sizes : entry.input_sizes);
    if (!own.empty()) signature.count = elements_of(own.front());
    if (scatters || operation == Operation::all_gather)
      signature.count =
          elements_of_uneven_parts(scatters ? entry.input_sizes : entry.output_sizes).value_or(signature.count);
    return signature;
  }

  // Gloo retires a call whether it finished or timed out, and an abort makes NCCL's stuck calls look completed.
  static Progress progress_of(const DumpEntry& entry) {
    constexpr std::int64_t kNsPerMs = 1'000'000;
    if (entry.state != "completed") return entry.retired ? Progress::unknown : Progress::pending;
    const bool was_overdue = entry.timeout_ms > 0 && entry.completed - entry.created >= entry.timeout_ms * kNsPerMs / 2;
    return was_overdue ? Progress::unknown : Progress::finished;
  }

  FrameView frame_of(Value dict) const {
    FrameView frame;
    if (document_.items(dict).size() > kMaxFieldsOfEntry) return frame;
    document_.for_each_field(dict, [&](Value name, Value value) {
      using namespace std::string_view_literals;
      if (name.text() == "filename"sv) frame.file = name_in(value);
      if (name.text() == "name"sv) frame.function = name_in(value);
      if (name.text() == "line"sv) frame.line = static_cast<std::uint32_t>(counter_in(value));
    });
    return frame;
  }

  // A pickle holds each text once, so its address stands for it.
  std::uint32_t stack_index_of(Value list) {
    std::span<const Value> frames = document_.items(list);
    if (frames.empty()) return SeenCall::kNoStack;
    frames = frames.first(std::min(frames.size(), kMaxFramesOfEntry));
    frame_hashes_.resize(document_.container_count());
    trace::Hash hash;
    for (const Value dict : frames) {
      if (!dict.is_container()) continue;
      std::uint64_t& known = frame_hashes_[dict.container];
      if (known == 0) {
        const FrameView frame = frame_of(dict);
        known = trace::Hash().add_address(frame.file.data()).add(frame.line).value();
      }
      hash.add(known);
    }
    const auto [index, is_new] = stack_indices_.try_emplace(hash.value(), observation_.stacks.size());
    if (is_new) {
      std::vector<FrameView> views;
      for (const Value dict : frames) views.push_back(frame_of(dict));
      observation_.stacks.push_back(stack_of(views));
    }
    return index->second;
  }

  void add_entry(const DumpEntry& entry) {
    const std::span<const Value> group_names = document_.items(entry.group);
    if (group_names.size() != 2)
      throw InputError("has an entry without a process group; dumps of versions 2.x (PyTorch 2.4 on) are read");
    const std::uint32_t group = group_named(name_in(group_names[0]), name_in(group_names[1]));
    const auto [known, is_new] = names_.try_emplace(name_in(entry.name));
    if (is_new) known->second = parse_profiling_name(known->first);
    const ProfilingName& name = known->second;
    if (!states_[group].last) observation_.groups[group].backend = name.backend;
    observation_.latest_time = std::max(observation_.latest_time, entry.created);
    // Some backends fill the start in only when a call has finished.
    observation_.knows_starts = observation_.knows_starts || (entry.has_started && entry.state == "started");
    observation_.is_whole = observation_.is_whole && entry.record == next_record_;

    // What lies between the entries of a dump that holds only unfinished ones has finished.
    if (entry.record > next_record_ || entry.state == "completed") {
      for (; passed_until_ < observation_.calls.size(); ++passed_until_)
        observation_.calls[passed_until_].was_passed = true;
    }
    next_record_ = entry.record + 1;

    GroupState& state = states_[group];
    const bool is_same_launch =
        state.last && state.last->collective == entry.collective && state.last->transfer == entry.transfer;
    if (state.last && entry.collective < state.last->collective) state.life_start = observation_.calls.size();
    if (!is_same_launch) state.launch_start = observation_.calls.size();
    state.local_id = entry.local_id;
    state.coalesces = state.coalesces || is_same_launch || name.closes_launch;
    add_call(entry, name, group, is_same_launch);
    state.last = entry;
  }

  // The calls of a coalesced launch share their numbers, and only the last has a state.
  void add_call(const DumpEntry& entry, const ProfilingName& name, std::uint32_t group, bool is_same_launch) {
    GroupState& state = states_[group];
    SeenGroup& seen = observation_.groups[group];
    const bool is_transfer = trace::is_point_to_point(name.operation);
    const Progress progress = progress_of(entry);
    if (is_transfer || entry.is_p2p) {
      state.has_transfers = true;
      if (name.own_place != trace::kNoPeer) seen.place = MemberRank{name.own_place};
      // In earlier releases, a batch of transfers took a collective's number.
      if (state.last && entry.record == state.last->record + 1 && entry.collective > state.last->collective)
        seen.is_numbered = false;
    }
    seen.issued = entry.collective;
    if (is_same_launch && !is_transfer) {
      for (SeenCall& call : std::span(observation_.calls).subspan(state.launch_start)) {
        if (call.group != group) continue;
        call.progress = progress;
        call.has_started = entry.has_started;
        if (!call.is_transfer()) call.signature = {.operation = call.signature.operation};
        call.is_vague = !call.is_transfer();
      }
      state.launch_start = observation_.calls.size() - (observation_.calls.empty() ? 0 : 1);
      return;
    }
    // A closing entry may have lost its transfers to the ring.
    const bool may_be_collective =
        !entry.is_p2p && entry.collective != 0 &&
        (!name.closes_launch || (state.last ? entry.collective != state.last->collective : entry.transfer == 0));
    const bool lacks_peers = is_transfer ? name.peer == trace::kNoPeer : !may_be_collective;
    if (is_transfer && progress == Progress::pending)
      state.open_transfers.emplace_back(observation_.calls.size(), entry.transfer);
    const trace::Signature signature = signature_of(entry, name);
    const bool has_unknown_type = signature.count != trace::kNoCount && signature.type == trace::DataType::unknown;
    observation_.calls.push_back(
        {.signature = signature,
         .index = is_transfer || lacks_peers ? 0 : static_cast<std::uint64_t>(entry.collective - 1),
         .created = entry.created,
         .group = group,
         .stack = stack_index_of(entry.frames),
         .timeout_ms = static_cast<std::uint32_t>(entry.timeout_ms),
         .progress = progress,
         .is_vague = !is_transfer && (name.is_part || name.operation == Operation::unknown || has_unknown_type),
         .has_started = entry.has_started,
         .was_retired = entry.retired,
         .is_unmatched = lacks_peers,
         .joins_previous = is_same_launch});
  }

  // pg_status is keyed by a number that is local to the process, and only entries link it to a name. Both count up as
  // groups are made, so lists of equal length pair in order.
  void link_groups_without_entries(const std::map<std::int64_t, Value>& statuses) {
    std::map<std::uint64_t, GroupState*> by_number;
    for (std::size_t group = 0; group < states_.size(); ++group) {
      Cursor name(observation_.groups[group].key);
      const auto number = name.number();
      if (number && name.rest().empty()) by_number[*number] = &states_[group];
      if (!name.rest().empty()) return;
    }
    const auto agrees = [](const auto& group, const auto& status) {
      return group.second->local_id < 0 || group.second->local_id == status.first;
    };
    if (!std::ranges::equal(by_number, statuses, agrees)) return;
    auto status = statuses.begin();
    for (const auto& [number, state] : by_number) state->local_id = (status++)->first;
  }

  void read_status() {
    std::map<std::int64_t, Value> statuses;
    document_.for_each_field(document_.at(root_, "pg_status"), [&](Value id, Value status) {
      if (id.number() && document_.items(status).size() <= kMaxFieldsOfEntry) statuses[*id.number()] = status;
    });
    link_groups_without_entries(statuses);
    const auto has_entries = [](const GroupState& state) { return state.last.has_value(); };
    if (std::ranges::count_if(states_, has_entries) < std::ssize(statuses)) observation_.is_whole = false;
    std::vector<std::optional<std::uint64_t>> completed(states_.size());
    for (std::size_t group = 0; group < states_.size(); ++group) {
      const GroupState& state = states_[group];
      const auto status = statuses.find(state.local_id);
      if (status == statuses.end()) continue;
      const std::int64_t last_enqueued = counter_in(document_.at(status->second, "last_enqueued_collective"));
      const std::int64_t last_completed = counter_in(document_.at(status->second, "last_completed_collective"));
      if (!state.last) {
        observation_.groups[group].issued = last_enqueued;
        observation_.groups[group].counter_is_doubtful = true;
      } else if (!state.has_transfers && last_enqueued == state.last->collective) {
        completed[group] = last_completed;
      } else if (state.coalesces && last_enqueued == state.last->transfer) {
        // Where finished entries are left out, the members of finished launches remain.
        for (const auto& [call, number] : state.open_transfers) {
          if (number <= last_completed) observation_.calls[call].progress = Progress::finished;
        }
      }
    }
    for (SeenCall& call : observation_.calls) {
      if (!completed[call.group] || call.is_unmatched ||
          observation_.groups[call.group].backend.known == trace::Backend::gloo)
        continue;
      const bool is_counted = call.index < *completed[call.group];
      if (!is_counted && call.progress == Progress::unknown) call.progress = Progress::pending;
      if (is_counted && call.progress == Progress::pending) call.progress = Progress::finished;
    }
  }

  // A timeout closes Gloo's connections, so what was retired before a call that still waits has finished.
  void conclude_retired_calls() {
    std::vector<bool> still_waits(states_.size());
    for (SeenCall& call : std::views::reverse(observation_.calls)) {
      if (observation_.groups[call.group].backend.known != trace::Backend::gloo) continue;
      if (call.progress == Progress::pending) still_waits[call.group] = true;
      if (call.progress == Progress::unknown && still_waits[call.group]) call.progress = Progress::finished;
    }
  }

  void drop_earlier_lives() {
    const SeenCall* const first = observation_.calls.data();
    std::erase_if(observation_.calls, [&](const SeenCall& call) {
      return static_cast<std::size_t>(&call - first) < states_[call.group].life_start;
    });
  }

  const Document& document_;
  Value root_;
  Observation observation_{.source = Source::flight_recorder, .is_whole = true};
  std::vector<GroupState> states_;
  std::unordered_map<std::string_view, std::uint32_t> group_indices_;
  std::unordered_map<std::string_view, ProfilingName> names_;
  std::vector<std::uint64_t> frame_hashes_;  // by container
  std::unordered_map<std::uint64_t, std::uint32_t> stack_indices_;
  std::unordered_map<const Value*, std::optional<std::uint64_t>> uneven_sums_;  // a pickle may repeat one list
  std::pair<const char*, trace::DataType> last_type_{nullptr, trace::DataType::unknown};
  std::array<Field, kMaxFieldsOfEntry / 2> last_fields_;
  std::int64_t next_record_ = 0;
  std::size_t passed_until_ = 0;
};

}  // namespace

RankList RankLists::parse(std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (const auto known = lists_.find(text); known != lists_.end()) return known->second;
  std::vector<GlobalRank> ranks;
  Cursor cursor(text);
  for (bool more = cursor.take("["); more && !cursor.take("]"); cursor.take(",")) {
    const auto rank = cursor.rank();
    if (!rank)
      throw InputError(fmt::format("has a list of ranks that is damaged or passes {}; copy it again", kMaxRanks));
    ranks.push_back(GlobalRank{*rank});
  }
  return lists_[std::string(text)] =
             ranks.empty() ? nullptr : std::make_shared<const std::vector<GlobalRank>>(std::move(ranks));
}

std::optional<Observation> read_flight_recorder(const Document& document, Value root, RankLists& rank_lists) {
  const auto has = [&](Value dict, std::string_view key) { return document.at(dict, key).type != Value::Type::none; };
  if (has(root, "dump_error") && !has(root, "entries"))
    throw InputError("holds only the error with which the dump failed; read that in the file");
  const auto lists_entries = [&](Value list) {
    return !document.items(list).empty() && has(document.items(list).front(), "profiling_name");
  };
  const bool is_bare_list = lists_entries(root);
  const std::string_view version = document.at(root, "version").text();
  const bool has_parts = has(root, "pg_config") || lists_entries(document.at(root, "entries"));
  if (!is_bare_list && (version.empty() || !has_parts)) return std::nullopt;
  if (!version.starts_with("2.")) {
    throw InputError(
        fmt::format("is a Flight Recorder dump of version {}, and 2.x (PyTorch 2.4 on) is read; give the "
                    "job's log instead",
                    version.empty() ? "0" : version.substr(0, 10)));
  }
  return DumpReader(document, root).read(rank_lists);
}

}  // namespace whyhang
