// Kipf and Welling's graph convolutional net, or Veličković and others' graph attention net, on a
// citation graph in the LINQS text layout.

#include <tapegrad/tapegrad.h>

#include <cmath>
#include <cstdio>
#include <map>
#include <memory>
#include <set>

#include "support/flags.h"
#include "support/text.h"
#include "support/training.h"

namespace tg = tapegrad;
namespace nn = tapegrad::nn;
using example::in_quotes;

namespace {

/// A matrix as a graph: each entry that is not zero is an edge from its column to its row.
struct Sparse {
  tg::Graph graph;
  tg::Tensor values;

  tg::Tensor times(const tg::Tensor& dense) const {
    return tg::send_ue_recv(dense, values, graph, {.message = tg::Message::Mul});
  }
};

struct Entries {
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
  std::vector<float> values;

  void add(size_t row, size_t column, double value) {
    rows.push_back(static_cast<int64_t>(row));
    columns.push_back(static_cast<int64_t>(column));
    values.push_back(static_cast<float>(value));
  }
  Sparse matrix(int64_t height, int64_t width) const {
    return {{tg::from_vector(columns), tg::from_vector(rows), width, height},
            tg::from_vector(values)};
  }
};

struct Papers {
  std::map<std::string, size_t, std::less<>> row_of_id;
  std::map<std::string, int64_t> classes;
  std::vector<int64_t> labels;
  size_t words = 0;
  /// Each paper's magnitudes sum to one.
  Entries features;
};

/// Each line holds an id, a number for each word, and a class.
Papers read_papers(const std::string& path) {
  Papers papers;
  example::Table table(path);
  for (example::Row row; table.next(row);) {
    if (row.fields.size() < 3)
      table.fail(row, "it needs an id, features and a class, between tabs");
    if (papers.labels.empty()) papers.words = row.fields.size() - 2;
    if (row.fields.size() != papers.words + 2) {
      table.fail(row, "it has " + std::to_string(row.fields.size()) + " fields, and the first " +
                          std::to_string(papers.words + 2));
    }
    const size_t paper = papers.labels.size();
    if (!papers.row_of_id.emplace(row.fields.front(), paper).second) {
      table.fail(row, in_quotes(row.fields.front()) + " is a repeat");
    }
    if (row.text.ends_with('\t') && example::parse_number(row.fields.back())) {
      table.fail(row, "the class after the last tab is empty; add it, or remove that tab");
    }

    std::vector<double> counts;
    double total = 0;
    for (size_t word = 1; word <= papers.words; ++word) {
      const std::optional<double> count = example::parse_number(row.fields[word]);
      if (!count) table.fail(row, in_quotes(row.fields[word]) + " is not a number");
      total += std::abs(counts.emplace_back(*count));
    }
    for (size_t word = 0; word < papers.words; ++word) {
      if (counts[word] != 0) papers.features.add(paper, word, counts[word] / total);
    }
    const auto next_class = static_cast<int64_t>(papers.classes.size());
    papers.labels.push_back(papers.classes.emplace(row.fields.back(), next_class).first->second);
  }
  return papers;
}

/// Each line holds two ids. Returns D^-1/2 (A + I) D^-1/2 of the undirected graph.
Entries read_citations(const std::string& path, const Papers& papers) {
  std::vector<std::set<size_t>> neighbours(papers.labels.size());
  for (size_t paper = 0; paper < neighbours.size(); ++paper) neighbours[paper].insert(paper);
  example::Table table(path);
  example::Row row;
  if (!table.next(row)) throw tg::FileError("'" + path + "' holds no citations");
  const auto paper_at = [&](size_t field) {
    const auto found = papers.row_of_id.find(row.fields[field]);
    if (found != papers.row_of_id.end()) return found->second;
    table.fail(row, "no paper has the id " + in_quotes(row.fields[field]));
  };
  do {
    if (row.fields.size() != 2) table.fail(row, "it needs two ids with a tab between");
    neighbours[paper_at(0)].insert(paper_at(1));
    neighbours[paper_at(1)].insert(paper_at(0));
  } while (table.next(row));

  Entries adjacency;
  for (size_t a = 0; a < neighbours.size(); ++a) {
    for (const size_t b : neighbours[a]) {
      adjacency.add(a, b, 1 / std::sqrt(neighbours[a].size() * neighbours[b].size()));
    }
  }
  return adjacency;
}

tg::Tensor glorot(const tg::Shape& shape) { return nn::init::xavier_uniform_(tg::empty(shape)); }

struct Model : nn::Module {
  /// The logits of every paper.
  virtual tg::Tensor forward(Sparse features, const Sparse& adjacency) = 0;
};

struct Gcn : Model {
  tg::Tensor& first;
  tg::Tensor& second;

  Gcn(int64_t words, int64_t hidden, int64_t classes)
      : first(register_parameter("first", glorot({words, hidden}))),
        second(register_parameter("second", glorot({hidden, classes}))) {}

  tg::Tensor forward(Sparse features, const Sparse& adjacency) override {
    features.values = nn::dropout(features.values, 0.5, is_training());
    const tg::Tensor hidden = tg::relu(adjacency.times(features.times(first)));
    return adjacency.times(tg::matmul(nn::dropout(hidden, 0.5, is_training()), second));
  }
};

constexpr double kGatDropout = 0.6;

/// In each head, a node takes a weighted mean of its neighbours' features.
struct Attention : nn::Module {
  tg::Tensor& from;
  tg::Tensor& to;
  tg::Tensor& bias;

  Attention(int64_t heads, int64_t width)
      : from(register_parameter("from", glorot({heads, width}))),
        to(register_parameter("to", glorot({heads, width}))),
        bias(register_parameter("bias", tg::zeros({heads, width}))) {}

  /// From [nodes, heads * width] to the same.
  tg::Tensor forward(const tg::Tensor& x, const tg::Graph& graph) {
    const auto dropped = [&](const tg::Tensor& t) {
      return nn::dropout(t, kGatDropout, is_training());
    };
    const tg::Tensor h = tg::reshape(x, {-1, bias.size(0), bias.size(1)});
    const tg::Tensor scores = tg::send_uv(tg::sum(h * from, -1), tg::sum(h * to, -1), graph);
    const tg::Tensor shares = dropped(tg::edge_softmax(tg::leaky_relu(scores, 0.2), graph));
    const tg::Tensor mixed = tg::send_ue_recv(dropped(h), tg::unsqueeze(shares, -1), graph,
                                              {.message = tg::Message::Mul});
    return tg::reshape(mixed + bias, x.shape());
  }
};

struct Gat : Model {
  tg::Tensor& first;
  tg::Tensor& second;
  Attention& first_attention;
  Attention& second_attention;

  Gat(int64_t words, int64_t heads, int64_t hidden, int64_t classes)
      : first(register_parameter("first", glorot({words, heads * hidden}))),
        second(register_parameter("second", glorot({heads * hidden, classes}))),
        first_attention(register_module("first_attention", Attention(heads, hidden))),
        second_attention(register_module("second_attention", Attention(1, classes))) {}

  tg::Tensor forward(Sparse features, const Sparse& adjacency) override {
    features.values = nn::dropout(features.values, kGatDropout, is_training());
    tg::Tensor hidden = tg::elu(first_attention.forward(features.times(first), adjacency.graph));
    hidden = nn::dropout(hidden, kGatDropout, is_training());
    return second_attention.forward(tg::matmul(hidden, second), adjacency.graph);
  }
};

/// Keeps the logits of the step with the lowest loss on the validation papers.
struct EarlyStopping {
  int64_t patience;
  tg::Tensor logits = {};
  double lowest_loss = HUGE_VAL;
  int64_t best_step = 0;

  bool should_stop(int64_t step, const tg::Tensor& new_logits, double loss) {
    if (loss < lowest_loss || !logits.defined()) *this = {patience, new_logits, loss, step};
    return step - best_step >= patience;
  }
};

void train(example::Flags& flags) {
  const auto folder = flags.argument("DIR", true, "a folder with a .content and a .cites file");
  const bool attends =
      flags.choice("--model", {"gcn", "gat"},
                   "convolution or attention; it sets the defaults below") == "gat";
  const int64_t epochs =
      flags.integer("--epochs", attends ? 2000 : 200, "steps on the whole graph");
  const int64_t patience = flags.integer(
      "--patience", attends ? 100 : 0,
      "stops after this many steps without a lower validation loss; 0 never stops", 0);
  const int64_t hidden =
      flags.integer("--hidden", attends ? 8 : 16, "hidden units, in each head of gat");
  const int64_t heads = flags.integer("--heads", 8, "heads of gat's first layer");
  const double lr = flags.number("--lr", attends ? 0.005 : 0.01, "the learning rate");
  const int64_t trained = flags.integer("--train", 140, "trains on this many first papers");
  const int64_t validated = flags.integer("--validation", 500, "validates on this many next ones");
  const int64_t tested = flags.integer("--test", 1000, "tests on this many last ones");
  const auto csv = flags.text("--csv", "FILE", "", "writes the loss of each step");
  flags.seed();
  flags.done();

  const std::string content = example::only_file_in(folder, ".content");
  const Papers papers = read_papers(content);
  const auto count = static_cast<int64_t>(papers.labels.size());
  if (count < trained + validated + tested) {
    throw tg::FileError("'" + content + "' holds " + std::to_string(count) +
                        " papers, fewer than --train, --validation and --test add up to");
  }
  const auto words = static_cast<int64_t>(papers.words);
  const int64_t classes = std::ssize(papers.classes);
  const Sparse features = papers.features.matrix(count, words);
  const Sparse adjacency =
      read_citations(example::only_file_in(folder, ".cites"), papers).matrix(count, count);
  const tg::Tensor labels = tg::from_vector(papers.labels);
  std::printf("%zu papers, %zu words, %zu classes\n", papers.labels.size(), papers.words,
              papers.classes.size());

  std::unique_ptr<Model> model;
  if (attends) {
    model = std::make_unique<Gat>(words, heads, hidden, classes);
  } else {
    model = std::make_unique<Gcn>(words, hidden, classes);
  }
  // Kipf and Welling decay only the first layer.
  const std::vector<tg::Tensor> parameters = model->parameters();
  tg::optim::Adam optimizer(parameters[0], {.lr = lr, .weight_decay = 5e-4});
  optimizer.add_param_group(std::vector(parameters.begin() + 1, parameters.end()),
                            {.lr = lr, .weight_decay = attends ? 5e-4 : 0});

  const tg::Slice training(0, trained), validation(trained, trained + validated),
      test(count - tested, count);
  const auto loss_on = [&](tg::Slice part, const tg::Tensor& logits) {
    return tg::cross_entropy(logits[part], labels[part]);
  };
  const auto predict = [&] {
    const tg::NoGradGuard no_grad;
    model->eval();
    return model->forward(features, adjacency);
  };

  example::LossCurve curve(csv);
  EarlyStopping best{patience};
  {
    nn::ProgressBar bar(epochs, {.label = "training", .log_lines = 4});
    for (int64_t step = 0; step < epochs; ++step) {
      model->train();
      const tg::Tensor loss = loss_on(training, model->forward(features, adjacency));
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      curve.add(step, loss.item<double>());
      bar.advance("loss " + example::fixed(loss.item<double>(), 4));
      if (patience == 0) continue;
      const tg::Tensor logits = predict();
      if (best.should_stop(step, logits, loss_on(validation, logits).item<double>())) break;
    }
  }
  if (patience > 0)
    std::printf("lowest validation loss at step %s\n", std::to_string(best.best_step).c_str());

  const tg::Tensor right = tg::argmax(patience > 0 ? best.logits : predict(), 1) == labels;
  const auto percent = [&](tg::Slice part) { return 100 * tg::mean(right[part]).item<double>(); };
  std::printf("validation accuracy %.2f%%\n", percent(validation));
  std::printf("test accuracy %.2f%%\n", percent(test));
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Classifies the papers of a citation graph, such as Cora.",
                      train);
}
