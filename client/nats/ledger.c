#include <string.h>

#include <weir/base.h>

#include "client/nats/ledger.h"
#include "client/nats/log.h"

#define CONFIRMATION_WAIT WEIR_SEC

static int
compare(const struct receipt *a, const struct receipt *b)
{
	if (a->sequence != b->sequence)
		return a->sequence < b->sequence ? -1 : 1;
	return (a->stored_at > b->stored_at) - (a->stored_at < b->stored_at);
}

RB_GENERATE_INTERNAL(receipt_tree, receipt, by_sequence, compare, __attribute__((unused)) static)

void
ledger_init(struct ledger *ledger, struct server *server)
{
	*ledger = (struct ledger){ .server = server };
	for (int stage = 0; stage < STAGES; stage++)
		TAILQ_INIT(&ledger->stages[stage]);
}

static void
forget(struct ledger *ledger, struct receipt *receipt)
{
	RB_REMOVE(receipt_tree, &ledger->tree, receipt);
	TAILQ_REMOVE(&ledger->stages[receipt->stage], receipt, by_stage);
	ledger->count--;
	natsMsg_Destroy(receipt->message);
	free(receipt);
}

void
ledger_clear(struct ledger *ledger)
{
	while (!RB_EMPTY(&ledger->tree))
		forget(ledger, RB_ROOT(&ledger->tree));
}

uint64_t
ledger_add(struct ledger *ledger, natsMsg *message, int64_t now)
{
	const char *reply = natsMsg_GetReply(message);
	struct receipt *receipt;
	jsMsgMetaData *about;
	uint64_t deliveries;

	if (natsMsg_GetMetaData(&about, message) != NATS_OK) {
		natsMsg_Destroy(message);
		return 0;
	}
	receipt = must_allocate(sizeof(*receipt) + strlen(reply) + 1);
	memcpy(receipt->reply, reply, strlen(reply) + 1);
	receipt->sequence = about->Sequence.Stream;
	receipt->stored_at = about->Timestamp;
	receipt->since = now;
	receipt->message = message;
	deliveries = about->NumDelivered;
	jsMsgMetaData_Destroy(about);

	/* JetStream takes an acknowledgement of any of a message's deliveries, so the first one's subject will do. */
	if (RB_INSERT(receipt_tree, &ledger->tree, receipt) != NULL) {
		natsMsg_Destroy(message);
		free(receipt);
		return deliveries;
	}
	TAILQ_INSERT_TAIL(&ledger->stages[WAITING], receipt, by_stage);
	ledger->count++;
	return deliveries;
}

void
ledger_move(struct ledger *ledger, struct receipt *receipt, enum stage stage, int64_t now)
{
	TAILQ_REMOVE(&ledger->stages[receipt->stage], receipt, by_stage);
	TAILQ_INSERT_TAIL(&ledger->stages[stage], receipt, by_stage);
	receipt->stage = stage;
	receipt->since = now;
	natsMsg_Destroy(receipt->message);
	receipt->message = NULL;
}

/* What is lost on the way is made good by the next report, or by a redelivery. */
static void
tell(struct ledger *ledger, const struct receipt *receipt, const char *news)
{
	natsConnection_PublishString(ledger->server->connection, receipt->reply, news);
}

void
ledger_give_back(struct ledger *ledger, struct receipt *receipt, int64_t delay)
{
	char news[64] = "-NAK";

	if (delay > 0)
		snprintf(news, sizeof(news), "-NAK {\"delay\": %" PRId64 "}", delay);
	if (server_epoch(ledger->server) != 0)
		tell(ledger, receipt, news);
	forget(ledger, receipt);
}

void
ledger_report_progress(struct ledger *ledger)
{
	struct receipt *receipt;

	for (int stage = WAITING; stage <= ADMITTED; stage++)
		TAILQ_FOREACH(receipt, &ledger->stages[stage], by_stage)
			tell(ledger, receipt, "+WPI");
}

/* The server takes a connection's acknowledgements in order, so only the last of a batch asks to be confirmed. */
bool
ledger_acknowledge(struct ledger *ledger, const struct inbox *inbox, uint64_t serial, int64_t now)
{
	struct receipt *receipt = TAILQ_FIRST(&ledger->stages[ACKNOWLEDGED]);
	char subject[INBOX_SUBJECT_MAX];

	if (receipt != NULL && now - receipt->since > CONFIRMATION_WAIT)
		ledger_doubt(ledger, now);
	if (TAILQ_EMPTY(&ledger->stages[ENDED]))
		return false;
	while ((receipt = TAILQ_FIRST(&ledger->stages[ENDED])) != NULL) {
		if (TAILQ_NEXT(receipt, by_stage) != NULL)
			tell(ledger, receipt, "+ACK");
		else
			natsConnection_PublishRequestString(
			    ledger->server->connection, receipt->reply, inbox_subject(inbox, serial, subject), "+ACK");
		receipt->batch = serial;
		ledger_move(ledger, receipt, ACKNOWLEDGED, now);
	}
	return true;
}

void
ledger_confirm(struct ledger *ledger, uint64_t serial)
{
	struct receipt *receipt, *next;

	TAILQ_FOREACH_SAFE(receipt, &ledger->stages[ACKNOWLEDGED], by_stage, next) {
		if (receipt->batch > serial)
			break;
		if (receipt->batch == serial)
			forget(ledger, receipt);
	}
}

void
ledger_doubt(struct ledger *ledger, int64_t now)
{
	while (!TAILQ_EMPTY(&ledger->stages[ACKNOWLEDGED]))
		ledger_move(ledger, TAILQ_FIRST(&ledger->stages[ACKNOWLEDGED]), ENDED, now);
}
