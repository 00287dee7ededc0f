// Chrome's trace event format, which ui.perfetto.dev opens. Each rank is a process there, with a thread for each track.
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "report/report.h"
#include "report/wording.h"

namespace whyhang {
namespace {

class TraceEvents {
 public:
  // Times count from `origin`, since a double holds no microseconds since 1970 with room to spare.
  explicit TraceEvents(Seconds origin) : origin_(origin) {}

  void name_process(int process, const std::string& name) {
    add({{"ph", "M"}, {"name", "process_name"}, {"pid", process}, {"args", {{"name", name}}}});
    add({{"ph", "M"}, {"name", "process_sort_index"}, {"pid", process}, {"args", {{"sort_index", process}}}});
  }

  int add_track(int process, std::string_view name) {
    add({{"ph", "M"}, {"name", "thread_name"}, {"pid", process}, {"tid", ++tracks_}, {"args", {{"name", name}}}});
    return tracks_;
  }

  void add_spans(int process, std::string_view track_name, const std::vector<Span>& spans) {
    if (spans.empty()) return;
    const int track = add_track(process, track_name);
    for (const Span& span : spans) {
      nlohmann::ordered_json event = event_at(span.start, process, track, span.name, track_name);
      if (span.duration > 0)
        event.update({{"ph", "X"}, {"dur", microseconds_at(span.start + span.duration) - microseconds_at(span.start)}});
      if (!span.place.empty()) event["args"]["line"] = span.place;
      if (!span.group.empty()) event["args"]["group"] = span.group;
      add(event);
    }
  }

  void add_finding(const Finding& finding, Seconds time, int process, int track) {
    nlohmann::ordered_json event = event_at(time, process, track, label_of(finding), "finding");
    event["args"] = {
        {"summary", finding.summary}, {"help", finding.help}, {"culprit_ranks", ranges_of(finding.culprit_ranks)}};
    add(event);
  }

  std::string finish() const {
    return fmt::format("{{\"displayTimeUnit\": \"ms\", \"traceEvents\": [\n{}\n]}}\n", text_);
  }

 private:
  std::int64_t microseconds_at(Seconds time) const { return std::llround(std::max(0.0, time - origin_) * 1e6); }

  nlohmann::ordered_json event_at(Seconds time, int process, int track, const std::string& name,
                                  std::string_view category) const {
    return {{"ph", "i"},      {"name", name}, {"cat", category}, {"ts", microseconds_at(time)},
            {"pid", process}, {"tid", track}};
  }

  void add(const nlohmann::ordered_json& event) {
    if (!text_.empty()) text_ += ",\n";
    text_ += write_json(event, kOneLine);
    text_.pop_back();
  }

  Seconds origin_;
  int tracks_ = 10'000'000;  // above any process's number
  std::string text_;
};

}  // namespace

std::string render_perfetto(const Report& report) {
  constexpr int kProcessOfFindings = 1;
  std::optional<Seconds> origin;
  for (const RankTimeline& rank : report.timeline) {
    for (const auto* spans : {&rank.steps, &rank.calls, &rank.waits}) {
      if (!spans->empty()) origin = std::min(origin.value_or(spans->front().start), spans->front().start);
    }
  }
  TraceEvents events(origin.value_or(0));
  events.name_process(kProcessOfFindings, fmt::format("whyhang: {}", name_of(report.diagnosis.verdict)));
  const auto time_of = [&](const Finding& finding) {
    const auto culprit = std::ranges::find_if(
        report.timeline, [&](const RankTimeline& rank) { return finding.culprit_ranks.contains(rank.rank); });
    return finding.time.value_or(0) + (culprit == report.timeline.end() ? 0 : culprit->shift);
  };
  const int track_of_findings = events.add_track(kProcessOfFindings, "findings");
  for (const Finding& finding : report.diagnosis.findings)
    events.add_finding(finding, time_of(finding), kProcessOfFindings, track_of_findings);

  int process = kProcessOfFindings;
  for (const RankTimeline& rank : report.timeline) {
    events.name_process(++process, fmt::format("{} on {}", name_ranks({rank.rank}), rank.host));
    events.add_spans(process, "steps", rank.steps);
    events.add_spans(process, "calls", rank.calls);
    events.add_spans(process, "waits", rank.waits);
    for (const Finding& finding : report.diagnosis.findings) {
      if (finding.attempt == report.diagnosis.attempt && finding.culprit_ranks.contains(rank.rank))
        events.add_finding(finding, time_of(finding), process, events.add_track(process, "blamed"));
    }
  }
  return events.finish();
}

}  // namespace whyhang
