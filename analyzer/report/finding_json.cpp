#include "analyzer/report/finding_json.hpp"

namespace doctor {

// NOLINTBEGIN(modernize-avoid-c-arrays): in the library's macro
NLOHMANN_JSON_SERIALIZE_ENUM(FindingKind, {{FindingKind::collective_mismatch, "collective_mismatch"},
                                           {FindingKind::deadlock, "deadlock"},
                                           {FindingKind::missing_rank, "missing_rank"},
                                           {FindingKind::rank_died, "rank_died"},
                                           {FindingKind::startup, "startup"},
                                           {FindingKind::transport_stall, "transport_stall"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Severity, {{Severity::error, "error"}, {Severity::warning, "warning"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Certainty, {{Certainty::suspected, "suspected"}, {Certainty::proven, "proven"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Effect, {{Effect::stall, "stall"},
                                      {Effect::hang, "hang"},
                                      {Effect::crash, "crash"},
                                      {Effect::wrong_data, "wrong_data"}})
// NOLINTEND(modernize-avoid-c-arrays)

namespace {

Json location_to_json(const std::optional<Frame>& frame) {
  if (!frame) return nullptr;
  return {{"file", frame->file}, {"line", frame->line}, {"function", frame->function}};
}

std::optional<Frame> location_from_json(const Json& json) {
  if (json.is_null()) return std::nullopt;
  return Frame{json.at("file"), json.at("line"), json.at("function")};
}

}  // namespace

Json finding_to_json(const Finding& finding) {
  Json sides = Json::array();
  for (const Side& side : finding.sides) {
    sides.push_back(
        {{"ranks", side.ranks}, {"doing", side.doing}, {"location", location_to_json(side.location)}});
  }
  return {{"kind", finding.kind},
          {"severity", finding.severity},
          {"certainty", finding.certainty},
          {"resolved", finding.resolved},
          {"culprit_ranks", finding.culprit_ranks},
          {"waiting_ranks", finding.waiting_ranks},
          {"step", or_null(finding.step)},
          {"location", location_to_json(finding.location)},
          {"phase", finding.label ? Json(finding.label->phase) : Json()},
          {"module", finding.label && !finding.label->module.empty() ? Json(finding.label->module) : Json()},
          {"summary", finding.summary},
          {"advice", finding.advice},
          {"headline", finding.headline},
          {"effect", finding.effect},
          {"blocked_step", or_null(finding.blocked_step)},
          {"blocked_ms", std::chrono::duration_cast<std::chrono::milliseconds>(finding.blocked_for).count()},
          {"sides", sides},
          {"job", finding.job},
          {"id", finding.key}};
}

Finding finding_from_json(const Json& json) {
  Finding finding{.kind = json.at("kind"),
                  .severity = json.at("severity"),
                  .certainty = json.at("certainty"),
                  .effect = json.at("effect"),
                  .resolved = json.at("resolved"),
                  .culprit_ranks = json.at("culprit_ranks"),
                  .waiting_ranks = json.at("waiting_ranks"),
                  .step = optional_from<std::uint64_t>(json.at("step")),
                  .blocked_step = optional_from<std::uint64_t>(json.at("blocked_step")),
                  .location = location_from_json(json.at("location")),
                  .headline = json.at("headline"),
                  .summary = json.at("summary"),
                  .advice = json.at("advice"),
                  .blocked_for = std::chrono::milliseconds(json.at("blocked_ms").get<std::uint32_t>()),
                  .job = json.at("job"),
                  .key = json.at("id")};
  if (const Json phase = json.value("phase", Json()); !phase.is_null()) {
    finding.label = {phase, optional_from<std::string>(json.at("module")).value_or("")};
  }
  for (const Json& side : json.at("sides")) {
    finding.sides.push_back({side.at("ranks"), side.at("doing"), location_from_json(side.at("location"))});
  }
  return finding;
}

}  // namespace doctor
