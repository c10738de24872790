#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include <weir/base.h>

#include "client/nats/credentials.h"
#include "client/nats/log.h"
#include "client/nats/server.h"

enum { CONNECT_MS = 2000, RECONNECT_MS = 250, PING_MS = 2000, PINGS_MISSED = 3, WRITE_MS = 5000, REQUEST_MS = 2000 };
enum { FILL_USEC = 4000 };
enum { HANDSHAKE_TRIES = 4 }; /* a server that dies in the midst of one fails it too */

#define CREDENTIALS_REMEDY "check token, user and password, or credentials under [nats]"

static void
on_disconnected(natsConnection *connection, void *arg)
{
	struct server *server = arg;

	if (!server->closing && !natsConnection_IsClosed(connection))
		say("lost the connection to NATS; trying again");
}

static void
on_reconnected(natsConnection *connection, void *arg)
{
	struct server *server = arg;

	(void)connection;
	server->reconnections++;
	say("connected to NATS again");
}

/* libnats gives up only when a server has turned it away. */
static void
on_closed(natsConnection *connection, void *arg)
{
	struct server *server = arg;
	const char *reason = "";
	natsStatus status;

	if (server->closing)
		return;
	status = natsConnection_GetLastError(connection, &reason);
	if (status == NATS_CONNECTION_AUTH_FAILED || strcasestr(reason, "auth") != NULL)
		fail(EX_NOPERM, "NATS no longer accepts the credentials (%s); " CREDENTIALS_REMEDY, reason);
	fail(EX_UNAVAILABLE, "NATS closed the connection (%s); see the server's log", reason);
}

static void
on_error(natsConnection *connection, natsSubscription *subscription, natsStatus status, void *arg)
{
	const char *reason = "";

	(void)subscription;
	(void)arg;
	natsConnection_GetLastError(connection, &reason);
	if (status == NATS_NOT_PERMITTED)
		fail(EX_NOPERM, "NATS refused a request (%s); grant this user what weir-nats(8) lists", reason);
	say("NATS reports: %s", reason[0] != '\0' ? reason : natsStatus_GetText(status));
}

static void
set_servers(natsOptions *options, const char *urls)
{
	size_t size = strlen(urls) + 1;
	char *copy = memcpy(must_allocate(size), urls, size), *rest;
	const char **servers = must_allocate(size * sizeof(*servers));
	int n = 0;

	for (char *url = strtok_r(copy, ", \t", &rest); url != NULL; url = strtok_r(NULL, ", \t", &rest))
		servers[n++] = url;
	must(natsOptions_SetServers(options, servers, n));
	free(servers);
	free(copy);
}

static void
set_security(natsOptions *options, const struct config *config)
{
	natsStatus status;

	if (config->token != NULL)
		must(natsOptions_SetToken(options, config->token));
	if (config->user != NULL)
		must(natsOptions_SetUserInfo(options, config->user, config->password));
	if (config->credentials != NULL && !credentials_are_whole(config->credentials))
		fail(EX_CONFIG, "cannot use credentials: %s must hold a user's JWT and seed", config->credentials);
	if (config->credentials != NULL)
		must(credentials_use(options, config->credentials));
	if (config->tls)
		must(natsOptions_SetSecure(options, true));
	if (config->tls_ca != NULL &&
	    (status = natsOptions_LoadCATrustedCertificates(options, config->tls_ca)) != NATS_OK)
		fail(EX_CONFIG, "cannot use tls_ca: %s; it must be a PEM file", nats_reason(status));
	if (config->tls_key != NULL &&
	    (status = natsOptions_LoadCertificatesChain(options, config->tls_certificate, config->tls_key)) != NATS_OK)
		fail(EX_CONFIG, "cannot use tls_certificate and tls_key: %s; they must be PEM files that match",
		    nats_reason(status));
}

struct server *
server_open(const struct config *config)
{
	struct server *server = must_allocate(sizeof(*server));
	natsOptions *options;

	must(natsOptions_Create(&options));
	set_servers(options, config->url);
	set_security(options, config);
	must(natsOptions_SetName(options, "weir-nats"));
	must(natsOptions_SetTimeout(options, CONNECT_MS));
	must(natsOptions_SetMaxReconnect(options, -1));
	must(natsOptions_SetReconnectWait(options, RECONNECT_MS));
	must(natsOptions_SetPingInterval(options, PING_MS));
	must(natsOptions_SetMaxPingsOut(options, PINGS_MISSED));
	must(natsOptions_SetWriteDeadline(options, WRITE_MS));
	must(natsOptions_SetFailRequestsOnDisconnect(options, true));
	must(natsOptions_SetDisconnectedCB(options, on_disconnected, server));
	must(natsOptions_SetReconnectedCB(options, on_reconnected, server));
	must(natsOptions_SetClosedCB(options, on_closed, server));
	must(natsOptions_SetErrorHandler(options, on_error, server));
	server->options = options;
	server->tls = config->tls;
	return server;
}

/* Under TLS 1.3, a server that dislikes the client's certificate hangs up only after the handshake. */
static bool
is_tls_fault(const struct server *server, natsStatus status)
{
	return status == NATS_SSL_ERROR || status == NATS_SECURE_CONNECTION_REQUIRED ||
	    (server->tls &&
		(status == NATS_PROTOCOL_ERROR || status == NATS_CONNECTION_CLOSED || status == NATS_IO_ERROR));
}

natsStatus
server_connect(struct server *server)
{
	natsStatus status;
	jsOptions options;
	int tries = 0;

	while (is_tls_fault(server, status = natsConnection_Connect(&server->connection, server->options)))
		if (++tries == HANDSHAKE_TRIES)
			fail(EX_NOPERM,
			    "TLS with NATS failed (%s); check tls_ca, tls_certificate and the host's name in url",
			    nats_reason(status));
	switch (status) {
	case NATS_OK:
		jsOptions_Init(&options);
		options.Wait = REQUEST_MS;
		must(natsConnection_JetStream(&server->jetstream, server->connection, &options));
		return NATS_OK;
	case NATS_CONNECTION_AUTH_FAILED:
	case NATS_NOT_PERMITTED:
		fail(EX_NOPERM, "NATS refused the credentials (%s); " CREDENTIALS_REMEDY, nats_reason(status));
	case NATS_SECURE_CONNECTION_WANTED:
		fail(EX_CONFIG, "the NATS server does not offer TLS; turn it on there, or off under [nats]");
	case NATS_INVALID_ARG:
	case NATS_ERR:
		fail(EX_CONFIG, "cannot connect to NATS (%s); check the settings under [nats]", nats_reason(status));
	default:
		return status;
	}
}

void
server_close(struct server *server)
{
	server->closing = true;
	if (server_epoch(server) != 0)
		natsConnection_FlushTimeout(server->connection, REQUEST_MS);
	jsCtx_Destroy(server->jetstream);
	natsConnection_Destroy(server->connection);
	natsOptions_Destroy(server->options);
	/* Its callbacks use `server` until its threads have ended. */
	if (nats_CloseAndWait(REQUEST_MS) != NATS_TIMEOUT)
		free(server);
}

uint64_t
server_epoch(struct server *server)
{
	return natsConnection_Status(server->connection) == NATS_CONN_STATUS_CONNECTED ? server->reconnections + 1 : 0;
}

void
inbox_open(struct inbox *inbox, struct server *server)
{
	char subject[INBOX_SUBJECT_MAX];

	must(natsInbox_Create(&inbox->prefix));
	snprintf(subject, sizeof(subject), "%s.*", inbox->prefix);
	must(natsConnection_SubscribeSync(&inbox->subscription, server->connection, subject));
	/* Only what was asked for comes here, so there is a bound already, and nothing may be dropped. */
	must(natsSubscription_SetPendingLimits(inbox->subscription, -1, -1));
}

void
inbox_close(struct inbox *inbox)
{
	natsSubscription_Destroy(inbox->subscription);
	natsInbox_Destroy(inbox->prefix);
}

const char *
inbox_subject(const struct inbox *inbox, uint64_t serial, char subject[INBOX_SUBJECT_MAX])
{
	snprintf(subject, INBOX_SUBJECT_MAX, "%s.%" PRIu64, inbox->prefix, serial);
	return subject;
}

uint64_t
inbox_serial(const struct inbox *inbox, const natsMsg *message)
{
	const char *subject = natsMsg_GetSubject(message);
	size_t len = strlen(inbox->prefix);

	return strncmp(subject, inbox->prefix, len) == 0 ? strtoull(subject + len + 1, NULL, 10) : 0;
}

void
inbox_let_fill(void)
{
	usleep(FILL_USEC);
}

natsStatus
inbox_next(struct inbox *inbox, int64_t wait, natsMsg **message)
{
	return natsSubscription_NextMsg(message, inbox->subscription, (wait + WEIR_MSEC - 1) / WEIR_MSEC);
}
