/* target.h - where objects go and as whom, from an s3:// address and the AWS_* variables. */
#ifndef WEIR_S3_TARGET_H
#define WEIR_S3_TARGET_H

struct target {
	char *address; /* s3://BUCKET/PREFIX */
	char *url;     /* an object's URL, less its name */
	char *region;
	char *access_key, *secret_key;
	char *session_token, *ca_bundle; /* may be NULL */
};

/* Exits if the address or a variable is wrong. It contacts nothing. */
void target_load(struct target *, const char *address);
void target_free(struct target *);

#endif
