#include <nlohmann/json.hpp>

#include "analyzer/model/words.h"
#include "report/report.h"

namespace whyhang {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSchema = 1;

template <typename Items, typename Convert>
Json array_of(const Items& items, const Convert& convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json of_location(const Location& location) {
  return {{"file", display_path(location.file)}, {"line", location.line},   {"ranks", location.ranks},
          {"role", name_of(location.role)},      {"label", location.label}, {"source", location.source}};
}

Json of_launch(const KernelLaunch& launch) {
  const auto of_argument = [](const KernelArgument& argument) {
    return argument.bytes == 0 ? Json() : Json{{"bytes", argument.bytes}, {"bits", argument.bits}};
  };
  return {{"grid", launch.grid},
          {"block", launch.block},
          {"shared_bytes", launch.shared_bytes},
          {"stream", launch.stream},
          {"arguments", array_of(launch.arguments, of_argument)},
          {"code", launch.code}};
}

Json of_witness(const Witness& witness) {
  return {{"block", witness.block},       {"arrived", witness.arrived},         {"absent", witness.absent},
          {"scope", witness.scope},       {"target", witness.target},           {"hangs", witness.hangs},
          {"searched", witness.searched}, {"assumptions", witness.assumptions}, {"order", witness.order}};
}

Json of_stack(const FoldedStack& stack) {
  return {{"ranks", stack.ranks}, {"state", stack.state}, {"python", stack.python}, {"native", stack.native}};
}

Json of_finding(const Finding& finding) {
  Json json{{"code", name_of(finding.code)},
            {"severity", name_of(finding.severity)},
            {"summary", finding.summary},
            {"details", finding.details},
            {"help", finding.help},
            {"culprit_ranks", finding.culprit_ranks},
            {"waiting_ranks", finding.waiting_ranks},
            {"step", finding.step ? Json(*finding.step) : Json()},
            {"parameters", finding.parameters},
            {"outputs", finding.outputs},
            {"locations", array_of(finding.locations, of_location)},
            {"proven", finding.basis != Basis::stall},
            {"age_seconds", finding.age_seconds ? Json(*finding.age_seconds) : Json()},
            {"tie", finding.is_tie},
            {"hosts", finding.hosts},
            {"hosts_failed", finding.is_fault_of_hosts},
            {"attempt", finding.attempt},
            {"time", finding.time ? Json(spell_time(*finding.time)) : Json()},
            {"stacks", array_of(finding.stacks, of_stack)}};
  if (finding.kernel) json.update({{"kernel", finding.kernel->name}, {"launch", of_launch(*finding.kernel)}});
  if (finding.witness) json["witness"] = of_witness(*finding.witness);
  return json;
}

Json of_skipped(const Skipped& file) { return {{"file", display_path(file.name)}, {"reason", file.reason}}; }

Json of_bucket(const BucketState& bucket) {
  return {{"parameters", bucket.parameters}, {"not_ready", bucket.not_ready}, {"launched", bucket.launched}};
}

Json of_replicas(const ReplicaBuckets& replicas) {
  return {{"ranks", replicas.ranks},
          {"step", replicas.step},
          {"state", replicas.state},
          {"buckets", array_of(replicas.buckets, of_bucket)},
          {"outputs_in_loss", replicas.outputs_in_loss},
          {"outputs_left_out", replicas.outputs_left_out}};
}

Json of_model(const ModelBuckets& model) {
  return {{"name", model.name},
          {"wrapper", model.wrapper},
          {"find_unused_parameters", model.find_unused_parameters},
          {"static_graph", model.static_graph},
          {"no_sync_steps", model.no_sync_steps},
          {"replicas", array_of(model.replicas, of_replicas)}};
}

}  // namespace

std::string render_finding_as_json(const Finding& finding) { return write_json(of_finding(finding), kOneLine); }

std::string render_json(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  Json json{{"schema", kSchema},
            {"verdict", name_of(diagnosis.verdict)},
            {"findings", array_of(diagnosis.findings, of_finding)},
            {"evidence",
             {{"ranks_recorded", diagnosis.ranks_recorded},
              {"ranks_expected", diagnosis.ranks_expected},
              {"running", diagnosis.running},
              {"attempt", diagnosis.attempt},
              {"remarks", diagnosis.remarks},
              {"skipped", array_of(report.skipped, of_skipped)}}}};
  if (const auto& kernels = diagnosis.kernels) {
    json["evidence"]["kernels"] = {{"analysed", kernels->analysed},
                                   {"noted", kernels->noted},
                                   {"skipped", kernels->skipped},
                                   {"unsettled", kernels->unsettled},
                                   {"without_barriers", kernels->without_barriers}};
  }
  if (report.buckets) json["models"] = array_of(*report.buckets, of_model);
  return write_json(json);
}

}  // namespace whyhang
