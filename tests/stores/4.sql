CREATE SCHEMA retryd;
CREATE TABLE retryd.attempts (
    number bigint NOT NULL,
    attempt bigint NOT NULL,
    at bigint NOT NULL,
    took bigint NOT NULL,
    status bigint,
    class text COLLATE pg_catalog."C",
    error text COLLATE pg_catalog."C"
);
CREATE TABLE retryd.backlogs (
    upstream text NOT NULL COLLATE pg_catalog."C",
    host text NOT NULL COLLATE pg_catalog."C",
    queued bigint NOT NULL,
    needs_attention bigint NOT NULL
);
CREATE TABLE retryd.batches (
    name text NOT NULL COLLATE pg_catalog."C",
    first_at bigint NOT NULL,
    last_at bigint NOT NULL
);
CREATE TABLE retryd.deliveries (
    number bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    upstream text NOT NULL COLLATE pg_catalog."C",
    method text NOT NULL COLLATE pg_catalog."C",
    batch text COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    accepted_at bigint NOT NULL,
    max_age bigint NOT NULL,
    name_digest bytea,
    content_digest bytea,
    version bigint NOT NULL,
    status text NOT NULL COLLATE pg_catalog."C",
    reason text COLLATE pg_catalog."C",
    path text NOT NULL COLLATE pg_catalog."C",
    origin text COLLATE pg_catalog."C",
    repeatable bigint NOT NULL,
    edited bigint NOT NULL,
    body_size bigint NOT NULL,
    reply_size bigint NOT NULL,
    last_status bigint NOT NULL,
    runs bigint NOT NULL,
    due_at bigint,
    expires_at bigint NOT NULL,
    changed_at bigint NOT NULL,
    awaits_host bigint NOT NULL,
    owner bigint,
    under_way bigint,
    attempts bigint NOT NULL,
    generated_key text COLLATE pg_catalog."C",
    not_before bigint,
    maybe_processed bigint,
    in_doubt bigint,
    order_key text COLLATE pg_catalog."C",
    on_stuck text COLLATE pg_catalog."C",
    turn bigint,
    notify_upstream text COLLATE pg_catalog."C",
    notify_path text COLLATE pg_catalog."C",
    notify_max_age bigint,
    host text COLLATE pg_catalog."C",
    caller text COLLATE pg_catalog."C",
    order_name text COLLATE pg_catalog."C",
    source text COLLATE pg_catalog."C"
);
CREATE TABLE retryd.edits (
    number bigint NOT NULL,
    path text NOT NULL COLLATE pg_catalog."C",
    envelope bytea NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE retryd.first_tries (
    upstream text NOT NULL COLLATE pg_catalog."C",
    order_key text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    owner bigint NOT NULL,
    began_at bigint NOT NULL
);
CREATE TABLE retryd.grants (
    name text NOT NULL COLLATE pg_catalog."C",
    sealed bytea NOT NULL,
    owner bigint
);
CREATE TABLE retryd.history (
    number bigint NOT NULL,
    version bigint NOT NULL,
    at bigint NOT NULL,
    action text NOT NULL COLLATE pg_catalog."C",
    detail text COLLATE pg_catalog."C",
    operator text COLLATE pg_catalog."C",
    revision bigint
);
CREATE TABLE retryd.holds (
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE retryd.instances (
    id bigint NOT NULL,
    expires_at bigint NOT NULL,
    upstreams text NOT NULL,
    serving boolean NOT NULL
);
CREATE TABLE retryd.notifications (
    source text NOT NULL COLLATE pg_catalog."C",
    bytes bigint NOT NULL
);
CREATE TABLE retryd.pauses (
    upstream text NOT NULL COLLATE pg_catalog."C",
    host text NOT NULL COLLATE pg_catalog."C",
    fingerprint bigint NOT NULL,
    scope bigint NOT NULL,
    ends_at bigint NOT NULL,
    recheck bigint
);
CREATE TABLE retryd.replies (
    number bigint NOT NULL,
    sealed bytea NOT NULL
);
CREATE TABLE retryd.requests (
    number bigint NOT NULL,
    path text NOT NULL COLLATE pg_catalog."C",
    envelope bytea NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE retryd.revisions (
    latest bigint NOT NULL
);
CREATE TABLE retryd.sessions (
    session bytea NOT NULL,
    operator bytea NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE retryd.settings (
    name text NOT NULL COLLATE pg_catalog."C",
    value bytea NOT NULL
);
CREATE TABLE retryd.sign_outs (
    session text NOT NULL COLLATE pg_catalog."C",
    expires_at bigint NOT NULL
);
CREATE TABLE retryd.totals (
    batch text NOT NULL COLLATE pg_catalog."C",
    upstream text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL COLLATE pg_catalog."C",
    last_status bigint NOT NULL,
    count bigint NOT NULL,
    bytes bigint NOT NULL,
    purged bigint DEFAULT 0 NOT NULL
);
INSERT INTO retryd.attempts VALUES (926349665892717636, 1, 1798695771099, 3, 201, 'success', NULL);
INSERT INTO retryd.attempts VALUES (926349665964098878, 1, 1798695771115, 2, 400, 'permanent', NULL);
INSERT INTO retryd.attempts VALUES (926349666017316669, 1, 1798695771127, 2, 400, 'permanent', NULL);
INSERT INTO retryd.attempts VALUES (926349666114161608, 1, 1798695771151, 2, 400, 'permanent', NULL);
INSERT INTO retryd.attempts VALUES (926349666186389887, 1, 1798695771167, 0, NULL, NULL, NULL);
INSERT INTO retryd.batches VALUES ('ordered', 1798695771146, 1798695771160);
INSERT INTO retryd.batches VALUES ('sample', 1798695771093, 1798695771175);
INSERT INTO retryd.deliveries VALUES (926349665892717636, '0cdb0e1cf5565444ad4d6b00bd8e66dbfa94a24f', 'up', 'POST', 'sample', 'delivered', 1798695771093, 86400000, '\x423b59bce7724b010df984e75b32f83b348b3af2a1bccced84a3bcdc31287fc6', '\xc968d7638e82f963149d466026746491bf3e488b3becfa4bfdd1df01defbbd33', 3, 'delivered', NULL, '/orders', NULL, 0, 0, 9, 114, 201, 1, NULL, 1798782171093, 1798695771100, 0, NULL, NULL, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO retryd.deliveries VALUES (926349665964098878, '0cdb0e1cf997853e8beee40cb6e06564350f3d4d', 'up', 'POST', 'sample', 'discarded', 1798695771110, 86400000, '\x2b0ad02e706060a1e88f7addac723618266869b2f1d6bdbb6e9e66f7015fb18c', '\x2c57207eb879603ea1aeabaaef4ff06483c632bdb82e5ff7e01a91854ff74843', 4, 'discarded', NULL, '/orders', NULL, 0, 0, 9, 121, 400, 1, NULL, 1798782171110, 1798695771142, 0, NULL, NULL, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO retryd.deliveries VALUES (926349666017316669, '0cdb0e1cfcc38f3d9fdc28c635c3c59989a726f8', 'up', 'POST', 'sample', 'edited', 1798695771123, 86400000, '\x5accea483de65712ef8f9b2bbd00a7995ed1b6cfb4dd0b1871c75054ba4d41fe', '\x83041c7d94835c412d38920ed9387b0754dc37649929413f83e1c2daee9c583d', 4, 'needs_attention', 'permanent', '/orders', NULL, 0, 1, 6, 121, 400, 1, NULL, 1798782171123, 1798695771138, 0, NULL, NULL, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO retryd.deliveries VALUES (926349666139001619, '0cdb0e1d0404531315fd5f62c69bbb21b799dd34', 'app', 'POST', NULL, '0cdb0e1d02894bc8b480981322ed7ca280ec24f8-3', 1798695771152, 86400000, '\xb64b5b00ef5f38b203cbb5fad6ae7b96f40fc9cb9c56a541245a860f31e1a930', '\xa0df3130c2ed388566ada14cb06ff75093f56a8f80a1cb9b2c55751786cad5de', 1, 'queued', NULL, '', NULL, 1, 0, 228, 0, 0, 0, 1798695771152, 1798782171152, 1798695771152, 0, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'up');
INSERT INTO retryd.deliveries VALUES (926349666172687067, '0cdb0e1d060652db706b65c31e1ebbf3adc3b990', 'up', 'POST', 'ordered', 'behind', 1798695771160, 86400000, '\xf759579ce12a7204c03c8fdead52c7bdbc24304c2c01eda9dfbb3967a03fff4a', '\xb562f23037570a36b2043f52d784b8225aaea54864fcf99e3b4d5c0ef962debb', 1, 'queued', NULL, '/orders', NULL, 0, 0, 6, 0, 0, 0, 1798695771160, 1798782171160, 1798695771160, 0, NULL, NULL, 0, NULL, NULL, NULL, NULL, '17', 'hold', 0, 'app', '', 86400000, NULL, NULL, '17', NULL);
INSERT INTO retryd.deliveries VALUES (926349666186389887, '0cdb0e1d06d7697f47efcc7e2c8c81f4236d9786', 'up', 'POST', 'sample', 'sending', 1798695771163, 86400000, '\xd3372a05d2fed3a7b012de4311787396f4c7fe05e1b6d91c4babfec19e3da6ce', '\xfa45c184d33156600dcfd37c4efe598994409608112eaf03ddce19c68625dd4c', 2, 'queued', NULL, '/orders', NULL, 0, 0, 7, 0, 0, 0, 1798695771796, 1798782171163, 1798695771165, 0, NULL, NULL, 1, NULL, NULL, 1798695771167, 1798695771796, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO retryd.deliveries VALUES (926349666236538956, '0cdb0e1d09d4a04c1d0a02b6ea83e6ad3146be86', 'up', 'POST', 'sample', 'queued', 1798695771175, 86400000, '\xddcecf71f85cd656d7c98d42745de6bf58684be61a716841cb29d2bb88a3d858', '\xff1412efe8ffff4aa1e502ec3bce40555ef981705f5a01b5c71a48138b58c8e8', 1, 'queued', NULL, '/orders', NULL, 0, 0, 6, 0, 0, 0, 1798695771175, 1798782171175, 1798695771175, 0, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO retryd.deliveries VALUES (926349666114161608, '0cdb0e1d02894bc8b480981322ed7ca280ec24f8', 'up', 'POST', 'ordered', 'stuck', 1798695771146, 86400000, '\x2b6822f3a40411bd14b2972fa22a8156bc093abfb576dcd56a8fd7682fe31e58', '\x71badc70f6245172c1db5b3c8bfce8f90d5651d6e02fa83b7f2a332d2b685567', 3, 'needs_attention', 'permanent', '/orders', NULL, 0, 0, 5, 121, 400, 1, NULL, 1798782171146, 1798695771152, 0, NULL, NULL, 1, NULL, NULL, NULL, NULL, '17', 'hold', 1, 'app', '', 86400000, NULL, NULL, '17', NULL);
INSERT INTO retryd.edits VALUES (926349666017316669, '/orders', '\xd25f61c220f8ed86cb967079d09bb1a96eae98e8a6ecd7b9036c602897762920bf2a6e246a96ee6968203e7b1fdf0c2905e7d8573b567889b958b82fd923e63d45925010f2d78320fbf622f65c8f4468be7a7e9356aab5a8047171c2ef83aac3d0cbf8ea18c69f5b47c134', '\x6d656e646564');
INSERT INTO retryd.history VALUES (926349665892717636, 1, 1798695771100, 'delivered', NULL, NULL, NULL);
INSERT INTO retryd.history VALUES (926349665964098878, 1, 1798695771116, 'needs_attention', 'permanent', NULL, NULL);
INSERT INTO retryd.history VALUES (926349665964098878, 2, 1798695771142, 'discarded', NULL, NULL, NULL);
INSERT INTO retryd.history VALUES (926349666017316669, 1, 1798695771128, 'needs_attention', 'permanent', NULL, NULL);
INSERT INTO retryd.history VALUES (926349666017316669, 2, 1798695771138, 'edited', 'body', NULL, NULL);
INSERT INTO retryd.history VALUES (926349666114161608, 1, 1798695771152, 'needs_attention', 'permanent', NULL, NULL);
INSERT INTO retryd.holds VALUES ('batch', 'sample');
INSERT INTO retryd.holds VALUES ('upstream', 'app');
INSERT INTO retryd.notifications VALUES ('up', 2276);
INSERT INTO retryd.replies VALUES (926349665892717636, '\x04b8afa0ab01e502e47b2c3d42076ac6d4e3bb546687999d833bd7099556b474016c8b4de99c7820f87fb0c1cf918feb8ecf2729261c567c22083d33bacd3df5367f8c8eb8c8d1dad4bf7beca693beecb9dbb0557d1cdaa25ae842c627841bfe585198e603e1ef0e80123f32ee2718603185');
INSERT INTO retryd.replies VALUES (926349665964098878, '\x09e73359495dbe3b53886911bda070ffbea03b7d01fd5919f3498d573f7cbf2a93b5fc78a3aca784aa29a5026c99faeb0a59112d3f8c2942498a4de9102edfae63ce8dca1de1c4e1fec1b9546bfe45e56e7b9691b3eeac155e52ddf2fa09bcba490a343d37341434271ad6ecd6f2763ac5bcd58cf68b302153');
INSERT INTO retryd.replies VALUES (926349666017316669, '\x125d093b1b2187b7f3691820cfed6721bf02076422cf71a0f09125fa8290ed3d333da34a6a3ad85334a93e5ae92327e3e09aafe4f4607718d37d3a900c90d4a1803011bc97f359543dd56dd993ca3d3128a1e281e1a1105d7130367432036cf568d2d67fe0fe0e057763b0ce8d694e446e1b36d361350900dc');
INSERT INTO retryd.replies VALUES (926349666114161608, '\x72717abf6f915a15e813354287d543b515cb60754fbee2b337c8ce1b8bed2b7debe2d6c8ca7d9821589c62f55aa4aa019d10c21983c590987e04707c8bf3dd04dfd2ffaaa84f2de2fe892cb62930dbe2aed569e07c6b4d8cd9065197068012f5e92a53846cffef2d589a0e18bcf1623f5606c7c7db038cfe41');
INSERT INTO retryd.requests VALUES (926349665892717636, '/orders', '\x81df6a28bf502953201aeddcd1a98e0db2cc83522a7814fd182fda074b0437fe96766d710fd8426494248f552b8f6010e7479a7fce76ad8342a36e046d568ebae69884aebc46cdf7d1942a20130cef46d36b318e10a17011b00ca1c3642817f04db93c717a80e805e37c12', '\x64656c697665726564');
INSERT INTO retryd.requests VALUES (926349665964098878, '/orders', '\xec58d9247be22c3fc24bc8c0ae1250bea5dd813340118ce978a70a55c7746dc8ce7fd58aea7b17f76f3af61e9949b4238d68b524eff2c4664f98382cea56b7fdeaae9d9a532c2ab4f72782b2fbc42ffe9f36b63228dcc5f3744bc7c94057306234b1429b13793a99749d0f', '\x646973636172646564');
INSERT INTO retryd.requests VALUES (926349666017316669, '/orders', '\xe1131d2d61832b0577ba3b14aacf24166004ce69da38e2d78f3463fa9002078a8048655f27644341c9b3e35d308ff8822237aca5da5561c4d0ab009e3b6e84a4af701ff922f910c4758f829159e25b8b808ea38b9dbce174031e8a888a0e54a87f10c58e11e9ffdc02ef49', '\x656469746564');
INSERT INTO retryd.requests VALUES (926349666114161608, '/orders', '\x1351e39a64472a7626e746a80a29faee62075e5d7e94aceda34f23a97cb81100078872c1dc8d08ef04a1e0237d6ee7f6ab2462806a44d9a96078f825051968ecb5c109ddb990def32a4f909780047118b5d921c2af81fa461845859da717880a66093f5f3a46c21df77b7bb3ee376830ccf3e280941fe4', '\x737475636b');
INSERT INTO retryd.requests VALUES (926349666139001619, '', '\xe434a34303179cc98b9deee9ec15493b459eecb592e43c50b8c452e8545a3edda18d2eb14f2297a58d12ba54e297835eecc79122a50d159fc33898f2bd1bd6829a1b8517efd0b79e44ca848b459337f782cad708e5ec9e6cfd7f3aa5b894d406b171f1cfa6ab0582ce25e3ee7b502ddb1693dc800c959628543542889ce79ac03e354b65f941da99a12851caa70640f8453bd2ea7c6c1552e5da7489ce063840d3936332d129589c887648d248e3751275c134032186b84fa768a6c14b8c39855d937f79b0c772320c7f7bb63188d5b9ee25016c56c5d334eea59a05e60ab2f9603d165d512f1b268cdc1138d29adf60c43b2538f1070b229a2512fd5f1841349a6023707e3bd09eb35dc56cc3458857091f129198dd217dc9ceaf02eb6d20179714e0d4478607aee9fa550c1b54562229b1d66ef16dfd71e956c70fb1fcc72049631fddf3cc3bc2f9f4e6bd51741f34bc8169f3f3d279cf27b5b16ea382eeefd6dbb63de2a9b8c93843afbcbdf85d88c7911abcd3d2870ceb09cf4c43280b277185ac54b10ee9dc4f980de159700f5c35e32f07ec142a9adb687322e9010a7a4fd66e666e30a5eba93b6b20b7dafc21e52e3bc632e14a8e4a7f8547f3e454d3e494a3eddaca1aa1c1ac7c3d49f73bd31c43210c60b451477430a02aa4fc003dda8f317aadb5', '\x');
INSERT INTO retryd.requests VALUES (926349666172687067, '/orders', '\x3be49f552ea2ec19985fb23f437cf30fe911669971fb5969407d3ba1402b2a6cf15650bcdceb4ea2186018b3b193850807b2e24c53a41efd0654cd3435efda390dc25df3a9fb576457aa099addd99583fb1d3bb60541482696be8e2a13885431339d1f47b346d6af1cfec980e85aa40fc6eba901225c04', '\x626568696e64');
INSERT INTO retryd.requests VALUES (926349666186389887, '/orders', '\x58910f1c19f3eaeb756026da9a8f9505603491cd483b9c983aad0d37d741ac32b13b9ca8c54f07d7841abdf9fbcf9077d465303bec0c84287f8e71f65cf5625401c3758789a129f1fe2dbe98e3d5492008285062e6222d6b52c014617fd9999418d27db4333fa4e66af9d1', '\x73656e64696e67');
INSERT INTO retryd.requests VALUES (926349666236538956, '/orders', '\xd632a9ef01ea06447c5ba7535cb4b29b59bba9e03b8721231ef4b05d7050ed8eb3dbf25514389da0c1058c0d0b607c5f3d4e120ed029db8b7236c4bbcfc8180d6c45c58ddc3330c38b40de985ef37538aea4cda843835f89c24d270ab090ae29d6a6f86b41bf1b066b371a', '\x717565756564');
INSERT INTO retryd.revisions VALUES (0);
INSERT INTO retryd.settings VALUES ('key_check', '\xe6bc056f464f05a7ed1cfbf5138eec51ba961dbc8f9034fc5aa61c18eaef4f7f');
INSERT INTO retryd.settings VALUES ('format', '\x34');
INSERT INTO retryd.totals VALUES ('', 'app', 'queued', '', 0, 1, 2276, 0);
INSERT INTO retryd.totals VALUES ('', 'up', 'queued', '', 0, 3, 6163, 0);
INSERT INTO retryd.totals VALUES ('', 'up', 'delivered', '', 0, 1, 2171, 0);
INSERT INTO retryd.totals VALUES ('', 'up', 'needs_attention', 'permanent', 400, 2, 4349, 0);
INSERT INTO retryd.totals VALUES ('', 'up', 'discarded', '', 0, 1, 2178, 0);
INSERT INTO retryd.totals VALUES ('ordered', 'up', 'queued', '', 0, 1, 2054, 0);
INSERT INTO retryd.totals VALUES ('ordered', 'up', 'needs_attention', 'permanent', 400, 1, 2174, 0);
INSERT INTO retryd.totals VALUES ('sample', 'up', 'queued', '', 0, 2, 4109, 0);
INSERT INTO retryd.totals VALUES ('sample', 'up', 'delivered', '', 0, 1, 2171, 0);
INSERT INTO retryd.totals VALUES ('sample', 'up', 'needs_attention', 'permanent', 400, 1, 2175, 0);
INSERT INTO retryd.totals VALUES ('sample', 'up', 'discarded', '', 0, 1, 2178, 0);
ALTER TABLE ONLY retryd.attempts
    ADD CONSTRAINT attempts_pkey PRIMARY KEY (number, attempt);
ALTER TABLE ONLY retryd.backlogs
    ADD CONSTRAINT backlogs_pkey PRIMARY KEY (upstream, host);
ALTER TABLE ONLY retryd.batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (name);
ALTER TABLE ONLY retryd.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (number);
ALTER TABLE ONLY retryd.edits
    ADD CONSTRAINT edits_pkey PRIMARY KEY (number);
ALTER TABLE ONLY retryd.first_tries
    ADD CONSTRAINT first_tries_pkey PRIMARY KEY (upstream, order_key);
ALTER TABLE ONLY retryd.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (name);
ALTER TABLE ONLY retryd.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (number, version);
ALTER TABLE ONLY retryd.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (kind, name);
ALTER TABLE ONLY retryd.instances
    ADD CONSTRAINT instances_pkey PRIMARY KEY (id);
ALTER TABLE ONLY retryd.notifications
    ADD CONSTRAINT notifications_pkey PRIMARY KEY (source);
ALTER TABLE ONLY retryd.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (upstream, host, fingerprint);
ALTER TABLE ONLY retryd.replies
    ADD CONSTRAINT replies_pkey PRIMARY KEY (number);
ALTER TABLE ONLY retryd.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (number);
ALTER TABLE ONLY retryd.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (session);
ALTER TABLE ONLY retryd.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);
ALTER TABLE ONLY retryd.sign_outs
    ADD CONSTRAINT sign_outs_pkey PRIMARY KEY (session);
ALTER TABLE ONLY retryd.totals
    ADD CONSTRAINT totals_pkey PRIMARY KEY (batch, upstream, status, reason, last_status);
CREATE INDEX awaiting_host ON retryd.deliveries USING btree (upstream, host) WHERE ((status = 'queued'::text) AND (awaits_host = 1));
CREATE INDEX batches_by_age ON retryd.batches USING btree (first_at, name);
CREATE INDEX bulky ON retryd.deliveries USING btree (upstream, changed_at) WHERE ((status = 'delivered'::text) AND ((body_size + reply_size) > 2048));
CREATE INDEX by_batch ON retryd.deliveries USING btree (batch, status, number) WHERE (batch IS NOT NULL);
CREATE INDEX by_cause ON retryd.deliveries USING btree (upstream, reason, last_status, number) WHERE (status = 'needs_attention'::text);
CREATE INDEX by_due ON retryd.deliveries USING btree (upstream, (((COALESCE(host, ''::text) || ' '::text) || COALESCE(caller, ''::text))), due_at) WHERE ((status = 'queued'::text) AND (COALESCE(turn, (1)::bigint) = 1) AND (due_at IS NOT NULL));
CREATE INDEX by_end ON retryd.deliveries USING btree (changed_at) WHERE (status = ANY (ARRAY['delivered'::text, 'discarded'::text]));
CREATE INDEX by_expiry ON retryd.deliveries USING btree (expires_at) WHERE (status = 'queued'::text);
CREATE INDEX by_host ON retryd.deliveries USING btree (host, status, number) WHERE (host IS NOT NULL);
CREATE UNIQUE INDEX by_key ON retryd.deliveries USING btree (key, name_digest) WHERE (key IS NOT NULL);
CREATE INDEX by_order ON retryd.deliveries USING btree (order_name, number) WHERE (order_name IS NOT NULL);
CREATE INDEX by_sequence ON retryd.deliveries USING btree (upstream, order_key, turn, number) WHERE (turn IS NOT NULL);
CREATE INDEX by_status ON retryd.deliveries USING btree (status, number);
CREATE INDEX by_upstream ON retryd.deliveries USING btree (upstream, status, number);
CREATE INDEX parked ON retryd.deliveries USING btree (batch) WHERE ((status = 'queued'::text) AND (due_at IS NULL));
CREATE INDEX pauses_by_end ON retryd.pauses USING btree (ends_at);
