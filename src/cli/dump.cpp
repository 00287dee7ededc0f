// Prints a trace as it was written, for those who must find out why a verdict is what it is.
#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <utility>

#include "analyzer/ingest/trace/trace_location.h"
#include "cli/options.h"
#include "cli/trace_fields.h"

namespace whyhang::cli {
namespace {

using Node = nlohmann::ordered_json;

// As the compiler spells the argument. It has no name for a value of a later release, and gives the number.
template <auto kValue>
constexpr std::string_view spelling_of() {
  std::string_view name = __PRETTY_FUNCTION__;
  name = name.substr(name.find("kValue = "));
  name = name.substr(0, name.find_first_of(";]"));
  return name.substr(name.find_last_of(":)") + 1);
}

template <typename Enum>
std::string name_enumerator(Enum value) {
  static constexpr auto kNames = []<std::size_t... kNumbers>(std::index_sequence<kNumbers...>) {
    return std::array{spelling_of<static_cast<Enum>(kNumbers)>()...};
  }(std::make_index_sequence<40>());
  const auto number = static_cast<std::size_t>(value);
  return number < kNames.size() ? std::string(kNames[number]) : std::to_string(number);
}

class Describer {
 public:
  explicit Describer(const trace::Trace& trace) : trace_(trace) {}

  Node whole() const {
    Node tables = Node::object();
    add_table<std::uint32_t>(tables);
    std::apply([&]<typename... Entry>(const Entry&...) { (add_table<Entry>(tables), ...); }, Tables());
    Node records = Node::array();
    for (const trace::Record& record : trace_.records()) {
      Node& described =
          records.emplace_back(Node{{"sequence", record.sequence()}, {"progress", describe(record.progress())}});
      described.update(describe(record));
      for (const char* raw : {"stamp", "checksum"}) described.erase(raw);
    }
    return {{"header", describe(trace_.header())},
            {"tables", tables},
            {"torn_records", trace_.torn_records()},
            {"records", records}};
  }

 private:
  template <typename Entry>
  void add_table(Node& tables) const {
    for (const auto& [ref, first] : trace_.all<Entry>()) {
      const Node elements = describe(trace_.array<Entry>(ref));
      Node& entry = tables[name_enumerator(trace::kKindOf<Entry>)].emplace_back(Node{{"ref", ref}});
      entry.update(elements.size() == 1 && elements[0].is_object() ? elements[0] : Node{{"elements", elements}});
    }
  }

  template <typename Value>
  Node describe(const Value& value) const {
    if constexpr (std::is_enum_v<Value>) {
      return name_enumerator(value);
    } else if constexpr (std::is_arithmetic_v<Value>) {
      return value;
    } else if constexpr (requires { fields_of(value); }) {
      return describe_fields(fields_of(value));
    } else if constexpr (std::is_same_v<std::ranges::range_value_t<Value>, char>) {
      return std::string(std::begin(value), std::ranges::find(value, '\0'));
    } else {
      Node list = Node::array();
      for (const auto& element : value) list.push_back(describe(element));
      return list;
    }
  }

  static Node describe(const trace::Position& position) {
    return {{"calls", position.calls()}, {"digest", position.digest()}};
  }

  Node describe(const trace::StackSample& sample) const {
    const auto text_at = [&](std::size_t start) {
      return describe(std::span(sample.text).subspan(std::min(start, sample.text.size())));
    };
    Node frames = Node::array();
    for (const trace::StackFrame& frame :
         std::span(sample.frames).first(std::min<std::size_t>(sample.frame_count, sample.frames.size()))) {
      frames.push_back({{"kind", describe(frame.kind)},
                        {"file", text_at(frame.file)},
                        {"function", text_at(frame.function)},
                        {"position", frame.position}});
    }
    return {{"records_begun", sample.records_begun},
            {"taken_ns", sample.taken_ns},
            {"quiet_since_ns", sample.quiet_since_ns},
            {"same_line_since_ns", sample.same_line_since_ns},
            {"busy_permille", sample.busy_permille},
            {"system_call", sample.system_call},
            {"frames", frames}};
  }

  template <typename... Values>
  Node describe_fields(std::pair<std::string_view, std::tuple<Values...>> fields) const {
    Node object = Node::object();
    const auto add = [&]<typename Value>(const Value& value) {
      const std::string name(fields.first.substr(0, fields.first.find(',')));
      fields.first.remove_prefix(std::min(name.size() + 2, fields.first.size()));
      object[name] = describe(value);
      if constexpr (std::is_same_v<Value, trace::Ref>) follow(name, value, object[name]);
    };
    std::apply([&](const auto&... values) { (add(values), ...); }, fields.second);
    return object;
  }

  // Only its name tells a Ref from a number. A text or a line is shown in place, and any other entry by its ref.
  void follow(std::string_view field, trace::Ref ref, Node& shown) const {
    constexpr std::array kOfText{"code", "description", "device", "file",  "function", "hidden_in", "name",
                                 "path", "sealed_in",   "shape",  "state", "text",     "type"};
    if (ref != 0 && std::ranges::count(kOfText, field) != 0) shown = trace_.text(ref);
    if (const auto site = field.ends_with("site") ? trace_.get<trace::SiteEntry>(ref) : std::nullopt)
      shown = fmt::format("{}:{}", trace_.text(site->file), site->line);
  }

  const trace::Trace& trace_;
};

std::string as_json(const Node& node) { return node.dump(-1, ' ', true, Node::error_handler_t::replace); }

// Zero means "unknown" or "none" almost throughout, so the text leaves it out.
std::string as_text(const Node& node) {
  if (!node.is_structured()) return as_json(node);
  std::string text;
  for (const auto& [key, value] : node.items()) {
    const std::string part = as_text(value);
    const bool keeps_zero = node.is_array() || key == "sequence" || key == "rank" || key == "peer";
    if (part.empty() || (!keeps_zero && (part == "0" || part == R"("unknown")" || part == R"("")"))) continue;
    text += fmt::format("{}{}{}", text.empty() ? "" : " ", node.is_object() ? key + "=" : "",
                        value.is_structured() ? "(" + part + ")" : part);
  }
  return text;
}

void print(const Node& whole, bool wants_json) {
  if (wants_json) {
    std::cout << as_json(whole) << '\n';
    return;
  }
  std::cout << "header " << as_text(whole["header"]) << '\n';
  for (const auto& [kind, entries] : whole["tables"].items()) {
    for (const Node& entry : entries) std::cout << kind << ' ' << as_text(entry) << '\n';
  }
  for (const Node& record : whole["records"]) std::cout << "record " << as_text(record) << '\n';
  if (whole["torn_records"] != 0) std::cout << "torn_records " << whole["torn_records"] << '\n';
}

}  // namespace

int dump(const std::filesystem::path& path, bool wants_json) {
  if (std::filesystem::is_directory(path))
    throw UsageError(fmt::format("{} is a folder; name one of the *{} files in it", path.string(), trace::kExtension));
  for (const TraceLocation& location : list_traces_in(path)) print(Describer(location.read()).whole(), wants_json);
  if (!std::cout.flush()) throw UsageError("cannot write to standard output; check the disk or the pipe");
  return kNothingFound;
}

}  // namespace whyhang::cli
