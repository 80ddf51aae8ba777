// Keeps tokens and passwords out of dumps, which people attach to public issues. A secret is known by the
// name of its flag or variable, by its shape, or by being the value of one that is known.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitor/variables.hpp"

namespace doctor {

// `--hf_token`, `WANDB_API_KEY` and `db.password` are. `--max_tokens`, `--pad_token` and `--tokenizer` are
// not.
bool names_a_secret(std::string_view name);

class Secrets {
 public:
  Secrets(const std::vector<std::string>& command, const Variables& environment);

  // A secret becomes <withheld>, or <withheld:NAME> if that variable holds it.
  [[nodiscard]] std::vector<std::string> withhold(std::vector<std::string> command) const;
  [[nodiscard]] std::string withhold_in_word(std::string word) const;
  // For a message or a line of source, where a name beside a value means little.
  [[nodiscard]] std::string withhold_in_prose(std::string text) const;

 private:
  std::vector<std::pair<std::string, std::string>> known_;  // each with its stand-in, longest first
};

// Those of this process's own command line and environment, which include the job's.
const Secrets& own_secrets();

// With each <withheld:NAME> filled in. Empty if anything is still withheld then.
std::optional<std::string> refill(const std::string& word, const Variables& environment);

}  // namespace doctor
