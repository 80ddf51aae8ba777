#include "monitor/exchange/messages.hpp"

#include <algorithm>

#include "analyzer/report/finding_json.hpp"

namespace doctor {
namespace {

constexpr int kProtocol = 1;
constexpr int kMaxDepth = 4;
constexpr int kMaxRanks = 1 << 20;

std::string in_one_line(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

template <typename Decode>
auto decoded(const std::string& text, Decode decode) -> std::optional<decltype(decode(Json()))> {
  try {
    // Every number is a whole one, and a float that is out of range cannot be converted to that.
    const Json json = Json::parse(text, [](int depth, Json::parse_event_t, Json& value) {
      return depth <= kMaxDepth && !value.is_number_float();
    });
    if (json.at("protocol") != kProtocol) return std::nullopt;
    return decode(json);
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

int job_size_in(const Json& json) {
  return std::clamp(json.at("job_size").get<int>(), 0, kMaxRanks);
}

}  // namespace

std::string encode_summary(const Summary& summary) {
  const Signs& signs = summary.signs;
  return in_one_line({{"protocol", kProtocol},
                      {"beat", summary.beat},
                      {"stage", summary.stage},
                      {"answered", summary.answered},
                      {"aborts", summary.aborts},
                      {"was_delayed", summary.was_delayed},
                      {"came_late", summary.came_late},
                      {"job_size", signs.job_size},
                      {"ranks", signs.ranks},
                      {"longest_wait_ns", signs.longest_wait.count()},
                      {"held_in", signs.held_in},
                      {"in_distress", signs.in_distress},
                      {"has_finding", signs.has_finding},
                      {"waiting_percent", or_null(signs.waiting_percent)},
                      {"marks", signs.marks}});
}

std::optional<Summary> decode_summary(const std::string& text) {
  return decoded(text, [](const Json& json) {
    return Summary{.beat = json.at("beat"),
                   .stage = json.at("stage"),
                   .answered = json.at("answered"),
                   .aborts = json.at("aborts"),
                   .was_delayed = json.at("was_delayed"),
                   .came_late = json.value("came_late", false),
                   .signs = {.job_size = job_size_in(json),
                             .ranks = std::clamp(json.at("ranks").get<int>(), 0, kMaxRanks),
                             .longest_wait = Duration(json.at("longest_wait_ns").get<std::int64_t>()),
                             .held_in = json.at("held_in"),
                             .in_distress = json.at("in_distress"),
                             .has_finding = json.at("has_finding"),
                             .waiting_percent = optional_from<int>(json.at("waiting_percent")),
                             .marks = json.at("marks")}};
  });
}

std::string encode_board(const Board& board) {
  Json inspect = Json::array();
  for (const auto& [rank, suspect] : board.inspect) inspect.push_back({{"rank", rank}, {"is_root", suspect}});
  return in_one_line({{"protocol", kProtocol},
                      {"run", board.run},
                      {"reporter", board.reporter},
                      {"beat", board.beat},
                      {"unix_ns", board.time.count()},
                      {"job_size", board.job_size},
                      {"has_every_rank", board.has_every_rank},
                      {"office", board.office},
                      {"order", board.order},
                      {"spared", board.addressees.spared},
                      {"late_but_meant", board.addressees.late_but_meant},
                      {"request", board.request},
                      {"stall", board.stall},
                      {"inspect", inspect},
                      {"told", board.told},
                      {"silent", board.silent}});
}

std::optional<Board> decode_board(const std::string& text) {
  std::optional<Board> board = decoded(text, [](const Json& json) {
    Board read{.run = json.at("run"),
               .reporter = json.at("reporter"),
               .beat = json.at("beat"),
               .time = Time(json.at("unix_ns").get<std::int64_t>()),
               .job_size = job_size_in(json),
               .has_every_rank = json.value("has_every_rank", false),
               .office = json.at("office"),
               .order = json.at("order"),
               .addressees = {.spared = json.value("spared", std::set<std::string>()),
                              .late_but_meant = json.value("late_but_meant", std::set<std::string>())},
               .request = json.at("request"),
               .stall = json.at("stall"),
               .told = json.at("told"),
               .silent = json.at("silent")};
    for (const Json& suspect : json.at("inspect"))
      read.inspect.push_back({suspect.at("rank"), suspect.at("is_root")});
    return read;
  });
  // It names a folder.
  const bool sound =
      board && !board->run.empty() && board->run.find_first_not_of("0123456789abcdef") == std::string::npos;
  return sound ? board : std::nullopt;
}

}  // namespace doctor
