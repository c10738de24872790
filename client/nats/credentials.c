#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/nats/credentials.h"

#define JWT_START "eyJ" /* {" in base64 */
#define JWT_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."
#define SEED_START "SU" /* a seed, of a user */
#define SEED_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"

enum { FILE_MAX = 65536 };

/* The first word of the file that starts so and has only those bytes, to be freed; or NULL. */
static char *
find_word(const char *path, const char *start, const char *bytes)
{
	FILE *file = fopen(path, "re");
	char text[FILE_MAX], *rest, *found = NULL;

	if (file == NULL)
		return NULL;
	text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
	fclose(file);
	for (char *word = text; found == NULL && (word = strtok_r(word, " \t\r\n", &rest)) != NULL; word = NULL)
		if (strncmp(word, start, strlen(start)) == 0 && word[strspn(word, bytes)] == '\0')
			found = strdup(word);
	explicit_bzero(text, sizeof(text));
	return found;
}

static natsStatus
give_jwt(char **jwt, char **error, void *path)
{
	if ((*jwt = find_word(path, JWT_START, JWT_BYTES)) != NULL)
		return NATS_OK;
	*error = strdup("the credentials file has no JWT");
	return NATS_ERR;
}

static natsStatus
sign(char **error, unsigned char **signature, int *len, const char *nonce, void *path)
{
	char *seed = find_word(path, SEED_START, SEED_BYTES);
	natsStatus status = NATS_ERR;

	if (seed != NULL) {
		status = nats_Sign(seed, nonce, signature, len);
		explicit_bzero(seed, strlen(seed));
		free(seed);
	}
	if (status != NATS_OK)
		*error = strdup("the credentials file has no sound seed");
	return status;
}

bool
credentials_are_whole(const char *path)
{
	char *jwt = NULL, *error = NULL;
	unsigned char *signature = NULL;
	int len;
	bool whole = give_jwt(&jwt, &error, (void *)path) == NATS_OK &&
	    sign(&error, &signature, &len, "any text", (void *)path) == NATS_OK;

	free(jwt);
	free(error);
	free(signature);
	return whole;
}

natsStatus
credentials_use(natsOptions *options, char *path)
{
	return natsOptions_SetUserCredentialsCallbacks(options, give_jwt, path, sign, path);
}
