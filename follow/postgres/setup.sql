DECLARE
  ours name := {name};
  -- From version 18 on, REPLICA IDENTITY FULL breaks writes once a generated column is added.
  strict_generated bool := current_setting('server_version_num')::int >= 180000;
  omits_generated bool := (SELECT to_jsonb(p) ->> 'pubgencols' = 'n' FROM pg_publication p WHERE pubname = ours);
  listed oid[] := ARRAY(SELECT prrelid FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid WHERE pubname = ours);
  added oid[] := '{}';
  alterations text[] := '{}';
  trials text[] := '{}';
  part record;
  wanted text;
  obstacle text;
  usual_jit text := current_setting('jit');
  usual_seqscan text := current_setting('enable_seqscan');
BEGIN
  -- Otherwise the query below would take seconds to compile, or scan the catalogue for each partition.
  PERFORM set_config('jit', 'off', true), set_config('enable_seqscan', 'off', true);
  IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = ours) THEN
    statements := statements || (format('CREATE PUBLICATION %I', ours)
      || CASE WHEN strict_generated THEN ' WITH (publish_generated_columns = stored)' ELSE '' END);
  END IF;

  -- Plan the changes for each named table and for its partitions and children, parents first.
  FOR part IN
    WITH RECURSIVE member AS (
      SELECT unnest(ARRAY[{tables}]::regclass[])::oid AS oid, true AS named
      UNION SELECT inhrelid, false FROM member JOIN pg_inherits ON inhparent = oid
    ), own AS (SELECT oid, bool_or(named) AS named, {line} AS line FROM member GROUP BY oid)
    SELECT c.oid, c.oid::regclass AS name, own.named, own.line, c.relkind, c.relpersistence, c.relreplident,
      {hasKey} AS has_key,
      {identifiedByKey} AS keyed,
      {columnList} AS column_list,
      {fullFault} AS full_fault,
      EXISTS (SELECT FROM pg_publication p WHERE pubname = ours AND {publishesImplicitly}) AS implicit_member,
      EXISTS (SELECT FROM pg_publication p WHERE pubname <> ours AND {publishes}) AS shared,
      EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped AND attgenerated = 's') AS generates,
      (SELECT min(attname::text) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS any_column
    FROM own JOIN pg_class c USING (oid) ORDER BY cardinality(own.line), c.oid
  LOOP
    wanted := NULL;
    IF part.relkind = 'p' THEN
      -- A later partition of a published table with no key would have no replica identity.
      IF NOT part.has_key AND part.oid = ANY (listed) THEN
        statements := statements || format('ALTER PUBLICATION %I DROP TABLE ONLY %s', ours, part.name);
        relations := relations || part.oid;
        listed := array_remove(listed, part.oid);
      END IF;
      CONTINUE WHEN NOT (part.has_key AND part.named);
    ELSIF part.relkind <> 'r' OR part.relpersistence <> 'p' THEN
      CONTINUE WHEN NOT part.named;
      RAISE 'the set-up changed nothing, because % is not an ordinary, logged table, and so has no changes in the WAL', part.name;
    ELSIF part.relreplident = 'f' THEN
      IF part.full_fault IS NOT NULL AND NOT part.has_key THEN
        RAISE 'the set-up changed nothing, because table % cannot be updated with REPLICA IDENTITY FULL, since %: give it a primary key that is not deferrable, or use follow/outbox',
          part.name, part.full_fault;
      ELSIF part.full_fault IS NOT NULL THEN
        wanted := 'DEFAULT';
      END IF;
    ELSE
      obstacle := coalesce(part.full_fault, 'publication ' || quote_ident(part.column_list) || ' has a list of columns for it');
      IF NOT part.keyed AND (obstacle IS NOT NULL OR strict_generated) THEN
        RAISE 'the set-up changed nothing, because table % has no replica identity, so its updates would fail: give it a primary key that is not deferrable, with REPLICA IDENTITY DEFAULT. %',
          part.name, coalesce('REPLICA IDENTITY FULL will not do, since ' || obstacle,
            'Or set REPLICA IDENTITY FULL yourself, after which adding a generated column can make its updates fail');
      ELSIF obstacle IS NULL AND NOT strict_generated AND NOT (part.keyed AND part.relreplident = 'i' AND part.shared) THEN
        wanted := 'FULL';
      END IF;
    END IF;

    IF part.generates AND omits_generated THEN
      statements := statements || format('ALTER PUBLICATION %I SET (publish_generated_columns = stored)', ours);
      omits_generated := false;
    END IF;
    IF NOT part.implicit_member AND NOT part.line && (listed || added) THEN
      statements := statements || format('ALTER PUBLICATION %I ADD TABLE ONLY %s', ours, part.name);
      added := added || part.oid;
    END IF;
    IF wanted IS NOT NULL THEN
      alterations := alterations || format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', part.name, wanted);
    END IF;
    CONTINUE WHEN wanted IS NULL AND NOT part.line && added;
    relations := relations || part.oid;

    -- Where more than the replica identity decides whether writes work, add trial writes. If the
    -- server refuses to plan one, the whole set-up is rolled back.
    CONTINUE WHEN part.relkind <> 'r' OR NOT (part.shared OR part.generates OR wanted IS NOT DISTINCT FROM 'DEFAULT');
    IF has_table_privilege(part.oid, 'DELETE') THEN
      trials := trials || format('EXPLAIN DELETE FROM ONLY %s WHERE false', part.name);
    END IF;
    IF has_table_privilege(part.oid, 'UPDATE') AND part.any_column IS NOT NULL THEN
      trials := trials || format('EXPLAIN UPDATE ONLY %s SET %I = DEFAULT WHERE false', part.name, part.any_column);
    END IF;
  END LOOP;
  PERFORM set_config('jit', usual_jit, true), set_config('enable_seqscan', usual_seqscan, true);

  -- Only a fault in the replica identity or a lock fails a trial. Any other error is this session's
  -- own, as when a row security policy reads a setting that only the application makes.
  trials := ARRAY(
    SELECT format('DO %L', format('BEGIN EXECUTE %L; EXCEPTION
      WHEN invalid_column_reference OR object_not_in_prerequisite_state OR lock_not_available OR deadlock_detected THEN RAISE;
      WHEN OTHERS THEN NULL; END', trial))
    FROM unnest(trials) trial);

  -- This transaction's snapshot may be older than another set-up's changes, so tolerate finding them.
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    statements := ARRAY(
      SELECT format('DO %L', 'BEGIN ' || step || '; EXCEPTION WHEN duplicate_object OR undefined_object THEN NULL; END')
      FROM unnest(statements) step);
  END IF;
  -- Only the ALTER TABLE statements block the application, so they come as late as possible.
  statements := statements || alterations || trials;
END;
