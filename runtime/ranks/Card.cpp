#include "runtime/ranks/Card.h"

namespace mc2::runtime {

std::vector<Card> takeCards(std::string_view bytes) {
  std::vector<Card> cards;
  while (std::optional<Card> card = takeFrom<Card>(bytes))
    cards.push_back(*card);
  return cards;
}

void checkCards(std::span<const Card> cards, int ranks) {
  if (std::ssize(cards) != ranks)
    reject("the handshake gave {} ranks, not {}", cards.size(), ranks);
  const Card *failed = nullptr;
  for (int rank = 0; rank < ranks; ++rank) {
    const Card &card = cards[rank];
    if (std::optional<std::string> misfit = card.misfit(ranks))
      reject("{}", *misfit);
    if (card.rank != rank)
      reject("the handshake has {} in place {}", card.name(), rank);
    // A rank may only have seen another one fail.
    if (card.status != MC2_OK && (!failed || failed->status == MC2_PEER_FAILED))
      failed = &card;
  }
  if (failed)
    throw failed->error();
  for (const Card &card : cards)
    if (card.bufferMegabytes != cards[0].bufferMegabytes)
      reject("HCCL_BUFFSIZE is {} on {}, but {} on {}", card.bufferMegabytes,
             card.name(), cards[0].bufferMegabytes, cards[0].name());
  for (const Card &card : cards)
    if (card.encryptsData != cards[0].encryptsData)
      reject("MC2_ENCRYPTION is {} on {}, but not on {}",
             card.encryptsData ? "on" : "off", card.name(), cards[0].name());
}

} // namespace mc2::runtime
