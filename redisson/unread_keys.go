package redisson

import (
	"slices"
	"strings"
)

// These keys, from all versions of Redisson, have no effect in Go unless the mode's reader uses
// them. They tune Netty, Java's pools, or objects that Corral does not have. Corral manages its own
// subscriptions, which on a cluster are both plain and sharded. It also resolves a host at each
// dial and sizes its own batches, and its fair waiters renew their position in the queue.
var (
	noEffectTopKeys = strings.Fields(`
		threads nettyThreads transportMode referenceEnabled keepPubSubOrder useThreadClassLoader
		useScriptCache lazyInitialization reliableTopicWatchdogTimeout minCleanUpDelay maxCleanUpDelay
		cleanUpKeysAmount valkeyCapabilities lockWatchdogBatchSize fairLockWaitTimeout
		executor nettyExecutor eventLoopGroup nettyHook connectionListener addressResolverGroupFactory
		sslProvider tcpUserTimeout
		decodeInExecutor referenceCodecProvider useLinuxNativeEpoll codecProvider resolverProvider
		redissonReferenceEnabled`)

	noEffectModeKeys = strings.Fields(`
		subscriptionsPerConnection subscriptionTimeout subscriptionConnectionMinimumIdleSize
		subscriptionConnectionPoolSize subscriptionMode shardedSubscriptionMode pingConnectionInterval
		dnsMonitoringInterval dnsMonitoringTimes sslProvider tcpUserTimeout
		loadBalancer slaveConnectionPoolSize slaveConnectionMinimumIdleSize failedSlaveReconnectionInterval
		failedSlaveCheckInterval failedSlaveNodeDetector fallbackLoadingToMaster
		scanInterval checkSlotsCoverage checkMasterLinkStatus checkSentinelsList checkSlaveStatusWithSyncing
		sentinelsDiscovery monitorIPChanges
		pingTimeout reconnectionTimeout failedAttempts slaveSubscriptionConnectionMinimumIdleSize
		slaveSubscriptionConnectionPoolSize dnsMonitoring`)
)

// warnOfUnreadKeys warns of each key of v that has not been read. A key is reported as having no
// effect if it is in noEffect, and otherwise as unknown.
func (v *value) warnOfUnreadKeys(noEffect []string) {
	known := slices.Concat(v.keysRead, noEffect)
	for key, field := range v.fields {
		switch {
		case slices.Contains(v.keysRead, key):
		case !slices.Contains(noEffect, key):
			field.warnUnknown(known)
		case field.isSet():
			field.warn("has no effect in Go")
		}
	}
}

var separators = strings.NewReplacer("-", "", "_", "")

func (v *value) warnUnknown(known []string) {
	bare := separators.Replace(v.key)
	if i := slices.IndexFunc(known, func(key string) bool { return strings.EqualFold(key, bare) }); i >= 0 {
		v.warn("is unknown, and ignored; did you mean %s?", known[i])
	} else if v.hideKey {
		v.warn("has an unknown key with no value; put a value that has a comma in quotes, and a space after each colon")
	} else {
		v.warn("is unknown here, and ignored")
	}
}

// javaCode lists the keys that name a Java class, which Go can neither run nor safely ignore.
var javaCode = []struct{ key, defaultClass, consequence string }{
	{"nameMapper", "DefaultNameMapper", "Go and Java would lock different keys; " +
		"remove it here, and map the names that you pass to the lock client"},
	{"commandMapper", "DefaultCommandMapper", "commands would go out under the wrong names"},
	{"credentialsResolver", "DefaultCredentialsResolver", "the client would lack its credentials; set username and password instead"},
	{"sslTrustManagerFactory", "", "the wrong servers could be trusted; set sslTruststore instead"},
	{"sslKeyManagerFactory", "", "the client would lack its certificate; set sslKeystore instead"},
}

func (s scope) refuseJavaCode() {
	for _, code := range javaCode {
		// A default class in one place does not switch off a class in the other.
		for _, v := range s.both(code.key) {
			if v.isSet() && v.class() != code.defaultClass {
				v.fail("is Java code, which Go cannot run. Without it %s", code.consequence)
			}
		}
	}
}
